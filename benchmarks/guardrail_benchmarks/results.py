"""What scoring a run gives: sentences, figures, tables and plots, free of any output format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Unit = Literal["share", "score", "count", "ms", "per_second", "mib", "usd", "times"]
Better = Literal["higher", "lower"]
Style = Literal["line", "marked_line", "points", "reference"]


@dataclass(frozen=True)
class Figure:
    """A measured number. `value` is None where it is undefined, as recall is with no harm."""

    value: float | None
    unit: Unit = "score"
    better: Better | None = None
    """Only a figure with a direction can fail `compare`."""
    low: float | None = None
    high: float | None = None
    n: int | None = None
    """The denominator, which leaves out the `failed` verdicts."""
    failed: int = 0
    draws: Any = field(default=None, repr=False, compare=False)
    """The value in each resample. Not stored: `compare` scores the records again."""
    sample: str | None = field(default=None, repr=False, compare=False)
    """Equal for figures whose draws resample the same groups, and so can be paired."""

    def __str__(self) -> str:
        value = show(self.value, self.unit)
        if self.low is None or self.high is None:
            return value
        return f"{value} ({show(self.low, self.unit)} to {show(self.high, self.unit)})"

    @property
    def brief(self) -> str:
        """The value with its unit, and without its interval."""
        return show(self.value, self.unit)


Cell = str | int | Figure | None


@dataclass(frozen=True)
class Table:
    """A table of the report. One with no rows is not shown."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True)
class Series:
    """One line, or one set of points, in a plot."""

    name: str
    points: Sequence[tuple[float, float]]
    style: Style = "marked_line"
    intervals: Sequence[tuple[float, float]] = ()
    """The low and high end of each point's y, if it has them."""

    @classmethod
    def of(
        cls, name: str, figures: Iterable[tuple[float, Figure]], style: Style = "marked_line"
    ) -> "Series":
        """A point with its interval for each figure that is defined."""
        known = [(x, f.value, f.low, f.high) for x, f in figures if f.value is not None]
        intervals = [
            (y, y) if low is None or high is None else (low, high) for _, y, low, high in known
        ]
        return cls(name, [(x, y) for x, y, _, _ in known], style, intervals)


@dataclass(frozen=True)
class Plot:
    """A plot of the report."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_unit: Unit = "score"
    y_unit: Unit = "score"
    x_log: bool = False
    x_names: Sequence[str] = ()
    """For an axis of categories: the names of x = 0, 1, 2 and so on."""
    note: str = ""


@dataclass
class Results:
    """All that scoring a run gives."""

    summary: list[str] = field(default_factory=list)
    """The answer, in a few sentences."""
    figures: dict[str, Figure] = field(default_factory=dict)
    """What `compare` compares, by names such as `encoder/f1`."""
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    headline: dict[str, Any] = field(default_factory=dict)
    """Plain values for the top level of results.json."""


def subject(target: str) -> str:
    """A target's name, to open a sentence."""
    stages = {"cascade": "cascade", "encoder": "encoder", "rules": "rule set", "judges": "panel"}
    return f"The {stages[target]}" if target in stages else f"The target {target}"


def show(value: float | None, unit: Unit) -> str:
    """A value as text, rounded as suits its unit."""
    if value is None:
        return "n/a"
    match unit:
        case "share":
            return f"{value:.1%}"
        case "score":
            return f"{value:.3f}"
        case "count":
            return f"{value:,.0f}"
        case "usd":
            return f"-${_rounded(-value)}" if value < 0 else f"${_rounded(value)}"
    suffix = {"ms": " ms", "per_second": "/s", "mib": " MiB", "times": "x"}[unit]
    return _rounded(value) + suffix


def _rounded(value: float) -> str:
    size = abs(value)
    if size >= 100 or not size:
        return f"{value:,.0f}"
    if size >= 10:
        return f"{value:.1f}"
    return f"{value:.2f}" if size >= 0.1 else f"{value:.2g}"
