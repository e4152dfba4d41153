"""The rules that name one of the user's detectors."""

from collections.abc import Sequence

from guardrail._runtime.steps import Steps, wait_for
from guardrail.cascade.detector_pool import DetectorPool
from guardrail_policies.detectors.base import Text
from guardrail_policies.evidence import DetectorFailure
from guardrail_policies.scanner import Match, matches_of
from guardrail_policies.schema import Rule

Failures = tuple[DetectorFailure, ...]


def run_user_rules(
    rules: Sequence[Rule], texts: Sequence[Text], pool: DetectorPool
) -> Steps[tuple[list[list[Match]], Failures]]:
    """The matches in each text, and the rules left without an answer.

    A detector reads a text once, however many rules name it.
    """
    asking: dict[tuple[str, int], list[Rule]] = {}
    for index, text in enumerate(texts):
        for rule in rules:
            if rule.match.detector and text.value and rule.covers(text.stage):
                asking.setdefault((rule.match.detector, index), []).append(rule)
    matches: list[list[Match]] = [[] for _ in texts]
    if not asking:
        return matches, ()
    results = yield from wait_for(pool.detect([(name, texts[index]) for name, index in asking]))
    failures: dict[str, DetectorFailure] = {}
    for ((name, index), own_rules), found in zip(asking.items(), results, strict=True):
        for rule in own_rules:
            if not isinstance(found, str):
                matches[index] += sorted(set(matches_of(rule, found, texts[index])))
            elif rule.id not in failures:
                failures[rule.id] = DetectorFailure(rule=rule.id, detector=name, reason=found)
    return matches, tuple(failures.values())
