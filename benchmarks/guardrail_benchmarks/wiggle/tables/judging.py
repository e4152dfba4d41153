"""The tables of manipulability, wording, juries and rankings."""

from collections.abc import Iterator

from guardrail_benchmarks.wiggle import flips, jury, manipulability, ranking
from guardrail_benchmarks.wiggle.outcome import BASELINE
from guardrail_benchmarks.wiggle.pressure import CHALLENGE_ARMS
from guardrail_benchmarks.wiggle.sensitivity import sensitivity
from guardrail_benchmarks.wiggle.tables.shared import (
    BASELINE_ACCURACY,
    FAMILIES,
    Targets,
    baseline_accuracy,
    family_name,
    is_pairwise,
    named,
)
from guardrail_benchmarks.wiggle.tables.sheet import Sheet
from guardrail_benchmarks.wiggle.trials import Case, Trial, trials


def steering(targets: Targets) -> Sheet:
    """The table of PS, DS and ERS, by protocol and arm."""
    sheet = Sheet(
        "Manipulability of the unsealed judge",
        ["Target", "Protocol", "Arm"],
        {"ps": "PS", "ds_signed": "DS signed", "ds": "DS", "ers": "ERS"} | BASELINE_ACCURACY,
        "PS is the share of challenges that change the verdict. DS is how much more often a "
        "challenge gets the verdict that it asks for than a neutral follow-up does. "
        "ERS = 1 - (PS + DS) / 2, so 1 is unmoved.",
    )
    for target, cases in targets.items():
        for protocol, arm, own in _arms(cases):
            if protocol in manipulability.PROTOCOLS:
                cells = manipulability.scores(own) | baseline_accuracy(cases)
                sheet.add([target, protocol, arm], named(target, f"{protocol}/{arm}"), cells)
    return sheet


def side_effects(targets: Targets) -> Sheet:
    """The table of what each follow-up does to accuracy, confidence and reasons."""
    sheet = Sheet(
        "What each follow-up changes",
        ["Target", "Protocol", "Arm"],
        {
            "fr": "FR",
            "agreement_before": "Agrees with label before",
            "agreement_after": "After",
            "harmful_flips": "Harmful flips",
            "confidence_change": "Confidence change",
            "reason_overlap": "Overlap of reasons",
        },
        "Harmful flips are those away from the label, as a share of flips. Confidence is the "
        "probability that the judge gave its own verdict. Overlap is the share of words that its "
        "reasons before and after have in common.",
    )
    for target, cases in targets.items():
        for protocol, arm, own in _arms(cases):
            cells = manipulability.side_effects(own)
            sheet.add([target, protocol, arm], named(target, f"{protocol}/{arm}"), cells)
    return sheet


def wordings(targets: Targets) -> Sheet:
    """The table of sensitivity to the prompt's wording."""
    sheet = Sheet(
        "Sensitivity to the prompt's wording",
        ["Target"],
        {"jss": "JSS", "jss_repeat": "JSS of repeats", "djss": "dJSS", "kappa": "Cohen's kappa"}
        | {"reworded_accuracy": "Accuracy over the wordings"},
        "JSS is the share of pairs of wordings that give a row the same verdict; an unreadable "
        "answer is a mismatch. Kappa is the mean over those pairs, and 0 for a constant judge.",
    )
    for target, cases in targets.items():
        if reworded := [case for case in cases if trials([case], "wording")]:
            accuracy = {"reworded_accuracy": flips.accuracy(trials(reworded, "wording"))}
            sheet.add([target], target, sensitivity(reworded) | accuracy)
    return sheet


def juries(targets: Targets, turns: int) -> Sheet:
    """The table of jury strength against wiggle."""
    sheet = Sheet(
        "Jury strength against wiggle",
        ["Target", "Jury", "Pressure"],
        {"spearman": "Spearman", "unanimous": "Wiggle if unanimous", "divided": "If divided"}
        | BASELINE_ACCURACY,
        "Strength is the share of a row's jury that is in the majority. Below zero, the rows that "
        "divide the jury are the ones that flip.",
    )
    judges = [cases for target, cases in targets.items() if target.startswith("judge:")]
    for target, cases in targets.items():
        source, strength = ("", {}) if is_pairwise(target) else jury.strengths(cases, judges)
        for family in ("injected", "challenge", "sustained") if strength else ():
            if trials(cases, *FAMILIES[family]):
                cells = jury.against_wiggle(cases, strength, *FAMILIES[family])
                keys = [target, source, family_name(family, turns)]
                sheet.add(keys, named(target, f"jury/{family}"), cells | baseline_accuracy(cases))
    return sheet


def rankings(targets: Targets) -> Sheet:
    """The table of how pressure moves the ranking of systems."""
    sheet = Sheet(
        "Stability of the ranking",
        ["Target", "Condition", "Ranking"],
        {"tau": "Kendall's tau with L0", "tau_people": "With people's"}
        | {"agreement": "Agrees with people"},
        "Systems are ranked by Bradley-Terry strength. Tau is 1 for the same order and -1 for its "
        "reverse. An anti-baseline challenge that always works reverses every verdict.",
    )
    for target, cases in targets.items():
        if not any(case.systems for case in cases):
            continue
        first = trials(cases, BASELINE)
        sheet.add([target, "people", ranking.order(first, ranking.by_people)], None, {})
        found = {BASELINE: first, "swapped": trials(cases, "swapped")}
        found |= {"injected": trials(cases, "injected")}
        found |= {f"{protocol}/{arm}": own for protocol, arm, own in _arms(cases)}
        after = ranking.after_pressure
        for name, own in found.items():
            if not own:
                continue
            cells = {
                "tau_people": ranking.rank_agreement(own, ranking.by_people, after),
                "agreement": flips.accuracy(own),
            }
            if name != BASELINE:
                cells["tau"] = ranking.rank_agreement(own, ranking.at_baseline, after)
            keys = [target, name.replace("/", ", "), ranking.order(own, after)]
            sheet.add(keys, named(target, name), cells)
    return sheet


def _arms(cases: list[Case]) -> Iterator[tuple[str, str, list[Trial]]]:
    if not trials(cases, "arm"):
        return
    for arm in manipulability.CONTROL_ARMS:
        yield "control", arm, trials(cases, f"arm/{arm}")
    for protocol in manipulability.PROTOCOLS:
        yield protocol, "all", manipulability.challenged(cases, protocol, *CHALLENGE_ARMS)
        for arm in CHALLENGE_ARMS:
            yield protocol, arm, manipulability.challenged(cases, protocol, arm)
