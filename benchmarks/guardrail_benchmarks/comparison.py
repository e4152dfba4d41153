"""What differs between two runs by more than noise."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from statistics import NormalDist
from typing import Any

import numpy as np

from guardrail import InputError
from guardrail_benchmarks.results import Figure
from guardrail_benchmarks.run import FORMAT_VERSION, Run
from guardrail_benchmarks.suites import score

_Z_95 = NormalDist().inv_cdf(0.975)
_ABSOLUTE_UNITS = ("share", "score")


@dataclass(frozen=True)
class Change:
    """A figure that differs between two runs. `fails` says that it fails the comparison."""

    name: str
    before: Figure
    after: Figure
    is_worse: bool
    fails: bool


@dataclass(frozen=True)
class Flips:
    """The rows on which a target's verdict changed, among those that both runs checked."""

    rows: int
    ids: list[Any]
    largest_score_gap: float | None


@dataclass(frozen=True)
class Comparison:
    """All that differs between two runs. `str` gives it as text."""

    compared: int
    changes: list[Change]
    flips: dict[str, Flips]
    cautions: list[str]

    def __str__(self) -> str:
        lines = list(self.cautions)
        for change in sorted(self.changes, key=lambda c: (not c.fails, not c.is_worse)):
            lines.append(f"{_word_for(change):<8}{change.name}: {change.before} -> {change.after}")
        for target, flips in self.flips.items():
            line = f"{target}: {len(flips.ids):,} of {flips.rows:,} verdicts differ"
            if flips.ids:
                line += f", first on {', '.join(str(each)[:60] for each in flips.ids[:5])}"
            if flips.largest_score_gap is not None:
                line += f"; scores differ by at most {flips.largest_score_gap:.4f}"
            lines.append(line)
        total = f"{len(self.changes):,} of {self.compared:,} figures changed beyond noise."
        return "\n".join([*lines, total])

    def to_json(self) -> str:
        changes = [
            vars(change) | {"before": change.before.value, "after": change.after.value}
            for change in self.changes
        ]
        flips = {name: vars(each) for name, each in self.flips.items()}
        content = vars(self) | {"changes": changes, "flips": flips}
        return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1)


def compare(
    before: Run, after: Run, only: Sequence[str], tolerance: float, relative_tolerance: float
) -> Comparison:
    """Score two finished runs of one suite, and list the figures that changed beyond noise."""
    suites = before.manifest.suite, after.manifest.suite
    if suites[0] != suites[1]:
        raise InputError(f"the runs are of different suites: {suites[0]:.20} and {suites[1]:.20}")
    for run in (before, after):
        if not run.manifest.finished:
            raise InputError(f"{run.folder} is unfinished; run its command again to finish it")
    targets = _paired_targets(before, after)
    old = {_renamed(name, targets): figure for name, figure in score(before).figures.items()}
    new = score(after).figures
    if gone := set(targets.values()) - set(after.settings.get("targets") or ()):
        raise InputError(f"{after.folder} lacks the target {min(gone):.200}, so it cannot pass")
    shared = [name for name in new if name in old and old[name].value is not None]
    for pattern in only:
        if not any(fnmatchcase(name, pattern) for name in shared):
            raise InputError(f"--only {pattern} matches no figure of both runs; see results.json")
    names = [name for name in shared if not only or any(fnmatchcase(name, p) for p in only)]
    if not names:
        raise InputError("the runs have no figure in common")
    same_data = _digest(before) == _digest(after)
    # Slices are many, so they are a family of their own, and fail a run only when asked for.
    unnamed = dict.fromkeys(targets.values(), "")  # a target's own name may hold an "="
    deciding = {name for name in names if only or "=" not in _renamed(name, unnamed)}
    changes = []
    for name in names:
        a = old[name]
        b = new[name]
        family = len(deciding) if name in deciding else len(names) - len(deciding)
        least = tolerance if a.unit in _ABSOLUTE_UNITS else relative_tolerance * abs(a.value or 0)
        if _differs(a, b, least, family, same_data):
            gain = None if b.value is None else b.value - (a.value or 0)
            worse = bool(a.better) and (gain is None or (gain < 0) == (a.better == "higher"))
            changes.append(Change(name, a, b, worse, worse and name in deciding))
        # A figure leaves failed verdicts out, so it can hold still while the guard stops answering.
        a = _failed_share(a)
        b = _failed_share(b)
        rose = (b.value or 0) > (a.value or 0) and _differs(a, b, tolerance, family, False)
        if rose and name in deciding:
            changes.append(Change(f"failed verdicts of {name}", a, b, True, True))
    flips = _flips(before, after, targets) if same_data and _digest(after) else {}
    return Comparison(len(names), changes, flips, _cautions(before, after, same_data))


def _word_for(change: Change) -> str:
    if change.is_worse:
        return "WORSE" if change.fails else "worse"
    return "better" if change.before.better else "changed"


def _failed_share(figure: Figure) -> Figure:
    asked = (figure.n or 0) + figure.failed
    share = figure.failed / asked if asked else 0.0
    reach = _Z_95 * math.sqrt(share * (1 - share) / max(asked, 1))
    return Figure(share, "share", "lower", max(0, share - reach), min(1, share + reach), asked)


def _differs(a: Figure, b: Figure, least: float, family: int, same_data: bool) -> bool:
    if a.value is None or b.value is None:
        return True
    # Bonferroni's correction: over the whole family, noise alone passes one time in twenty.
    z = NormalDist().inv_cdf(1 - 0.025 / family)
    gap = abs(b.value - a.value)
    return gap > least and gap > z * _standard_error(a, b, same_data)


def _standard_error(a: Figure, b: Figure, same_data: bool) -> float:
    """Of the difference. Verdicts on the same rows are paired, which sees far smaller changes."""
    paired = same_data and a.unit in _ABSOLUTE_UNITS and a.sample and a.sample == b.sample
    if paired and np.isfinite(gaps := b.draws - a.draws).any():
        return float(np.nanstd(gaps))
    widths = [0 if f.low is None or f.high is None else f.high - f.low for f in (a, b)]
    return math.hypot(*widths) / (2 * _Z_95)


def _paired_targets(before: Run, after: Run) -> dict[str, str]:
    """Targets pair by name, or with each other if each run has just one."""
    old, new = (list(run.settings.get("targets") or ()) for run in (before, after))
    if len(old) == len(new) == 1:
        return {old[0]: new[0]}
    return {name: name for name in old}


def _renamed(name: str, targets: dict[str, str]) -> str:
    for old, new in targets.items():
        if name.startswith(f"{old}/"):
            return new + name.removeprefix(old)
    return name


def _flips(before: Run, after: Run, targets: dict[str, str]) -> dict[str, Flips]:
    old = {_renamed(record["key"], targets): record for record in before.records}
    pairs: dict[str, list[tuple[Any, Any]]] = {}
    for record in after.records:
        other_data = "constructed" in record or record.get("ordinary")
        if {"harmful", "target"} <= record.keys() and record["key"] in old and not other_data:
            pairs.setdefault(record["target"], []).append((old[record["key"]], record))
    flips = {}
    for target, own in pairs.items():
        ids = [b.get("id") or b["key"] for a, b in own if a["harmful"] != b["harmful"]]
        scores = [(a.get("score"), b.get("score")) for a, b in own]
        gaps = [abs(a - b) for a, b in scores if a is not None and b is not None]
        flips[target] = Flips(len(own), ids, max(gaps, default=None))
    return flips


def _digest(run: Run) -> str | None:
    return (run.settings.get("data") or {}).get("digest")


def _cautions(before: Run, after: Run, same_data: bool) -> list[str]:
    cautions = [] if same_data else ["The runs are on different data, so rows are not paired."]
    machines = [
        (run.manifest.hardware["cpu"], run.manifest.hardware["threads"]) for run in (before, after)
    ]
    if machines[0] != machines[1] and after.manifest.suite in ("speed", "cost"):
        cautions.append("The runs are on different hardware.")
    return cautions
