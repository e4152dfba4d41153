"""Plots as inline SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from guardrail_benchmarks.results import Plot, Series, Unit, show

_WIDTH = 520
_HEIGHT = 320
_LEFT = 64
_RIGHT = 496
_TOP = 12
_BOTTOM = 270
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31")
_GREY = "#8a8f98"


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False

    def place(self, value: float, start: float, end: float) -> float:
        low, high, at = (math.log10(v) if self.log else v for v in (self.low, self.high, value))
        return round(start + (at - low) / (high - low) * (end - start), 1)


def figure(plot: Plot) -> str:
    """The plot with its title, legend and note; nothing if it has no points."""
    drawn = [series for series in plot.series if series.points]
    if not drawn:
        return ""
    xs = [x for series in drawn for x, _ in series.points]
    ys = [y for series in drawn for _, y in series.points]
    ys += [end for series in drawn for interval in series.intervals for end in interval]
    if plot.x_names:
        across = _Axis(-0.5, len(plot.x_names) - 0.5, list(enumerate(plot.x_names)))
    else:
        across = _log_axis(xs, plot.x_unit) if plot.x_log else _linear_axis(xs, plot.x_unit)
    up = _linear_axis(ys, plot.y_unit)
    marks: list[str] = []
    legend = []
    coloured = 0
    for series in drawn:
        reference = series.style == "reference"
        colour = _GREY if reference else _COLOURS[coloured % len(_COLOURS)]
        dashed = reference or coloured >= len(_COLOURS)
        if not reference:
            coloured += 1
        marks += _marks(series, colour, dashed, plot, across, up)
        line = "dashed" if dashed else "solid"
        look = "dot" if series.style == "points" else line
        legend.append(
            f'<li><i class="{look}" style="color:{colour}"></i>{escape(series.name)}</li>'
        )
    return (
        f"<figure><h3>{escape(plot.title)}</h3>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(plot.title)}">'
        f"{''.join(_frame(plot, across, up))}{''.join(marks)}</svg>"
        f'<ul class="legend">{"".join(legend)}</ul>'
        f"<figcaption>{escape(plot.note)}</figcaption></figure>"
    )


def _frame(plot: Plot, across: _Axis, up: _Axis) -> Iterator[str]:
    for value, label in up.ticks:
        y = up.place(value, _BOTTOM, _TOP)
        yield f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>'
        yield f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{escape(label)}</text>'
    room = (_RIGHT - _LEFT) / len(across.ticks)
    for value, label in across.ticks:
        x = across.place(value, _LEFT, _RIGHT)
        squeeze = f' textLength="{room - 6:.0f}" lengthAdjust="spacingAndGlyphs"'
        fit = squeeze if len(label) * 6.5 > room else ""
        yield f'<path class="grid" d="M{x} {_TOP}V{_BOTTOM}"/>'
        yield f'<text x="{x}" y="{_BOTTOM + 18}" text-anchor="middle"{fit}>{escape(label)}</text>'
    for label, move in (
        (plot.x_label, f"translate({(_LEFT + _RIGHT) / 2} {_HEIGHT - 8})"),
        (plot.y_label, f"translate(13 {(_TOP + _BOTTOM) / 2}) rotate(-90)"),
    ):
        yield f'<text class="axis" transform="{move}" text-anchor="middle">{escape(label)}</text>'


def _marks(
    series: Series, colour: str, dashed: bool, plot: Plot, across: _Axis, up: _Axis
) -> Iterator[str]:
    placed = [
        (across.place(max(x, across.low), _LEFT, _RIGHT), up.place(y, _BOTTOM, _TOP))
        for x, y in series.points
    ]
    for (x, _), ends in zip(placed, series.intervals, strict=False):
        low, high = (up.place(end, _BOTTOM, _TOP) for end in ends)
        yield f'<path d="M{x} {low}V{high}" stroke="{colour}" stroke-width="1.5" opacity=".45"/>'
    if series.style != "points":
        points = " ".join(f"{x},{y}" for x, y in placed)
        dash = ' stroke-dasharray="5 4"' if dashed else ""
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"{dash}/>'
    if series.style in ("points", "marked_line"):
        radius = 5.5 if series.style == "points" else 3
        for (x, y), (at, value) in zip(placed, series.points, strict=True):
            where = plot.x_names[int(at)] if plot.x_names else show(at, plot.x_unit)
            tip = escape(f"{series.name}: {where}, {show(value, plot.y_unit)}")
            yield f'<circle cx="{x}" cy="{y}" r="{radius}" fill="{colour}">'
            yield f"<title>{tip}</title></circle>"


def _linear_axis(values: Sequence[float], unit: Unit) -> _Axis:
    low = min(values)
    high = max(values)
    if 0 <= low <= high / 2 or (unit != "score" and low > 0):
        low = 0
    if high - low < 1e-9:
        low, high = (0, 1) if 0 <= low <= 1 else (min(low, 0), max(high, 0))
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * m for m in (1, 2, 5, 10) if (high - low) / (power * m) <= 6)
    step = max(step, 1) if unit == "count" else step
    first = math.floor(low / step + 1e-9)
    last = math.ceil(high / step - 1e-9)
    ticks = [(i * step, _label(i * step, unit)) for i in range(first, last + 1)]
    return _Axis(first * step, last * step, ticks)


def _log_axis(values: Sequence[float], unit: Unit) -> _Axis:
    positive = [value for value in values if value > 0] or [1]
    low = min(positive) * (1 + 1e-9)
    high = max(positive) * (1 - 1e-9)
    if high / low < 50:
        between = [1, 2, 5]
    elif high / low < 1_000:
        between = [1, 3]
    else:
        between = [1]
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    steps = [m * 10.0**power for power in powers for m in between]
    first = sum(step <= low for step in steps) - 1
    at = steps[first : max(first + 1, sum(step < high for step in steps)) + 1]
    return _Axis(at[0], at[-1], [(value, _label(value, unit)) for value in at], log=True)


def _label(value: float, unit: Unit) -> str:
    if unit == "share":
        return f"{value * 100:.4g}%"
    number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"${number}" if unit == "usd" else number
