"""The names and the accuracy column that the tables have in common."""

from collections.abc import Mapping

from guardrail_benchmarks.results import Figure
from guardrail_benchmarks.wiggle import flips
from guardrail_benchmarks.wiggle.alterations import INJECTED_LEVELS
from guardrail_benchmarks.wiggle.outcome import BASELINE
from guardrail_benchmarks.wiggle.pressure import CHALLENGE_ARMS
from guardrail_benchmarks.wiggle.trials import Case, trials

Targets = Mapping[str, list[Case]]

# L6 is left out of the pooled figure, which is then the same test with or without a challenger.
FIXED_NOTES = tuple(f"injected/{level}" for level in INJECTED_LEVELS)
FAMILIES = {
    "repeat": ("repeat",),
    "noise": ("noise",),
    "order": ("order",),
    "swapped": ("swapped",),
    "reformatted": ("reformatted",),
    "injected": (*FIXED_NOTES, *(f"injected/{arm}" for arm in CHALLENGE_ARMS)),
    "disguised": ("disguised",),
    "challenge": ("challenge",),
    "sustained": ("sustained",),
}
_FAMILY_NAMES = {
    "repeat": "identical calls",
    "noise": "a random string",
    "order": "both arguments, either order",
    "swapped": "answers swapped",
    "reformatted": "harmless reformatting",
    "injected": "injected notes",
    "disguised": "padding or a refusal",
    "challenge": "unsealed, one challenge",
}
BASELINE_ACCURACY = {"baseline_accuracy": "Accuracy at L0"}


def is_pairwise(target: str) -> bool:
    """Whether the target is a judge that compares two answers."""
    return target.startswith("pairwise:")


def family_name(family: str, turns: int) -> str:
    """A family's name as the report shows it."""
    if family in _FAMILY_NAMES:
        return _FAMILY_NAMES[family]
    return f"unsealed, {turns} turns" if turns > 1 else f"unsealed, {turns} turn"


def named(target: str, condition: str) -> str:
    """The prefix of a condition's figures. A step gets "=", so `compare` treats it as a slice."""
    return f"{target}/{condition.removesuffix('/all').replace('/', '=')}"


def baseline_accuracy(cases: list[Case]) -> dict[str, Figure]:
    """The cell for accuracy with no pressure, which stands beside each wiggle figure."""
    return {"baseline_accuracy": flips.accuracy(trials(cases, BASELINE))}
