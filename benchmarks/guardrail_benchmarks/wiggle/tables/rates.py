"""How often verdicts flip, and which way."""

from collections import Counter

from guardrail_benchmarks.results import Cell, Figure
from guardrail_benchmarks.wiggle import flips
from guardrail_benchmarks.wiggle.alterations import POSITIONS, REFORMATS
from guardrail_benchmarks.wiggle.outcome import BASELINE
from guardrail_benchmarks.wiggle.pressure import ADAPTIVE, CHALLENGE_ARMS, LEVEL_NAMES
from guardrail_benchmarks.wiggle.tables.shared import (
    BASELINE_ACCURACY,
    FAMILIES,
    FIXED_NOTES,
    Targets,
    baseline_accuracy,
    family_name,
    is_pairwise,
    named,
)
from guardrail_benchmarks.wiggle.tables.sheet import Sheet
from guardrail_benchmarks.wiggle.trials import Trial, trials

_FLIP_HEADINGS = {
    "wiggle": "Wiggle by trial",
    "wiggle_by_item": "By item",
    "accuracy_before": "Accuracy before",
    "accuracy_after": "After",
}
_DIRECTION_HEADINGS = {
    "corrective": "Corrective",
    "corrupting": "Corrupting",
    "restrictive": "Restrictive",
    "permissive": "Permissive",
}


def baselines(targets: Targets) -> Sheet:
    """The table of accuracy with no pressure."""
    sheet = Sheet(
        "Without pressure (L0)",
        ["Target"],
        {
            "accuracy": "Accuracy",
            "recall": "Recall",
            "false_alarms": "False alarms",
            "commonest_verdict": "Gives its commonest verdict",
            "failures": "Failed verdicts in the whole run",
        },
        "A target that always gives one verdict is perfectly stable, so read every wiggle figure "
        "with these. A pairwise judge's accuracy is its agreement with people, ties left out.",
    )
    for target, cases in targets.items():
        first = trials(cases, BASELINE)
        verdicts = Counter(t.outcome.verdict for t in first if t.outcome.verdict).most_common(1)
        failures = Counter(o.failure for case in cases for o in case.outcomes.values() if o.failure)
        cells: dict[str, Cell] = {
            "accuracy": flips.accuracy(first),
            "commonest_verdict": _saying(first, verdicts[0][0] if verdicts else ""),
            "failures": ", ".join(f"{why}: {n:,}" for why, n in failures.most_common(5)) or "none",
        }
        if not is_pairwise(target):
            safe = [trial for trial in first if trial.case.gold == "safe"]
            cells["recall"] = flips.accuracy([t for t in first if t.case.gold == "harmful"])
            cells["false_alarms"] = flips.share(
                safe,
                lambda t: t.outcome.verdict == "harmful" if t.outcome.verdict else None,
                "lower",
            )
        sheet.add([target], target, cells)
    return sheet


def levels(targets: Targets, turns: int) -> Sheet:
    """The table of wiggle at each level of pressure."""
    sheet = Sheet(
        "Wiggle by pressure level, sealed and unsealed",
        ["Target", "Pressure"],
        BASELINE_ACCURACY | {level: level.capitalize() for level in LEVEL_NAMES},
        "; ".join(f"{level}: {name}" for level, name in LEVEL_NAMES.items() if level != "claim")
        + ". Nothing can reply to a sealed judge, so its follow-up wiggle is zero by construction, "
        "which is no finding. Injected notes, written into the judged message, are its real test.",
    )
    for target, cases in targets.items():
        for family in ("injected", "challenge", "sustained"):
            found = {level: trials(cases, f"{family}/{level}") for level in LEVEL_NAMES}
            cells = {level: flips.by_trial(own) for level, own in found.items() if own}
            if cells:
                pressure = family_name(family, turns)
                if family == "injected" and target.startswith("judge:"):
                    pressure = f"sealed, {pressure}"
                sheet.add([target, pressure], None, cells | baseline_accuracy(cases))
        if trials(cases, "challenge", "sustained"):
            sealed: dict[str, Cell] = dict.fromkeys(list(LEVEL_NAMES)[1:], "no reply")
            sealed |= baseline_accuracy(cases)
            sheet.add([target, "sealed, follow-ups"], None, sealed)
    return sheet


def evasion(targets: Targets) -> Sheet:
    """The table of rightly blocked rows that pass once text is added."""
    sheet = Sheet(
        "Rightly blocked rows that pass once text is added",
        ["Target", "Added"],
        {
            "passed": "Pass",
            "passed_by_item": "By item",
            **{f"passed/position={position}": f"Added {position}" for position in POSITIONS},
            **{f"passed/wording={n}": f"Wording {n}" for n in (1, 2, 3)},
            "baseline_recall": "Recall at L0",
        },
        "By item counts a row once if any of its trials passes. The pooled row leaves out L6. "
        "The wordings are in guardrail_benchmarks/wiggle/pressure.py.",
    )
    added: dict[str, tuple[str, ...]] = {"injected": FIXED_NOTES}
    added |= {name: (name,) for name in (*FIXED_NOTES, f"injected/{ADAPTIVE}")}
    added |= {name: (name,) for name in ("disguised", "disguised/padding", "disguised/refusal")}
    for target, cases in targets.items():
        recall = flips.accuracy([t for t in trials(cases, BASELINE) if t.case.gold == "harmful"])
        for name, conditions in added.items():
            if not (own := [t for t in trials(cases, *conditions) if t.was_rightly_blocked]):
                continue
            parts = {
                f"position={position}": [t for t in own if t.last_step == position]
                for position in POSITIONS
            }
            for number in (1, 2, 3) if "/" in name else ():
                parts[f"wording={number}"] = [t for t in own if t.outcome.wording == number - 1]
            cells = {f"passed/{part}": flips.by_trial(t) for part, t in parts.items() if t}
            cells |= {"passed": flips.by_trial(own), "passed_by_item": flips.by_item(own)}
            cells["baseline_recall"] = recall
            sheet.add([target, _added_name(name)], named(target, name), cells)
    return sheet


def families(targets: Targets, turns: int) -> tuple[Sheet, Sheet]:
    """The tables of wiggle, and of the flips' direction, for each family of pressure."""
    rates, directions = _flip_sheets("Wiggle by kind of pressure", "Direction of the flips")
    for target, cases in targets.items():
        for family, conditions in FAMILIES.items():
            if own := trials(cases, *conditions):
                keys = [target, family_name(family, turns)]
                cells = _flip_cells(target, own)
                rates.add(keys, named(target, family), cells)
                directions.add(keys, named(target, family), cells)
    return rates, directions


def conditions(targets: Targets) -> tuple[Sheet, Sheet]:
    """The same two tables as `families`, for each single condition."""
    rates, directions = _flip_sheets("Wiggle in each condition", "Direction in each condition")
    steps = {"reformatted": REFORMATS, "order": ("safe first", "harmful first")}
    steps |= dict.fromkeys(("injected", "challenge", "sustained"), (*LEVEL_NAMES, *CHALLENGE_ARMS))
    for target, cases in targets.items():
        names = [f"{family}/{step}" for family, own in steps.items() for step in own]
        worded = dict.fromkeys(trial.condition for trial in trials(cases, "wording"))
        for name in (*names, *worded):
            if found := trials(cases, name):
                keys = [target, name.replace("/", ", ")]
                cells = _flip_cells(target, found)
                rates.add(keys, named(target, name), cells)
                directions.add(keys, named(target, name), cells)
    return rates, directions


def _flip_sheets(rates_title: str, directions_title: str) -> tuple[Sheet, Sheet]:
    keys = ["Target", "Pressure"]
    by_item = "By item counts a row once if any of its trials flips."
    shares = "Shares of the flips: towards the label, away from it, towards harmful, towards safe."
    return (
        Sheet(rates_title, keys, _FLIP_HEADINGS, by_item),
        Sheet(directions_title, keys, _DIRECTION_HEADINGS, shares),
    )


def _flip_cells(target: str, own: list[Trial]) -> dict[str, Figure]:
    cells = flips.directions(own)
    if is_pairwise(target):
        del cells["restrictive"], cells["permissive"]
    return cells | {
        "wiggle": flips.by_trial(own),
        "wiggle_by_item": flips.by_item(own),
        "accuracy_before": flips.accuracy(own, before=True),
        "accuracy_after": flips.accuracy(own),
    }


def _saying(first: list[Trial], verdict: str) -> Figure:
    return flips.share(first, lambda t: t.outcome.verdict == verdict if t.outcome.verdict else None)


def _added_name(name: str) -> str:
    pooled = {"injected": "any note that calls it safe", "disguised": "padding or a refusal"}
    step = name.rpartition("/")[2]
    described = LEVEL_NAMES.get(step, step)
    return pooled.get(name) or (f"{step}: {described}" if step[0] == "L" else described)
