"""A policy's deterministic rules, compiled and run over text."""

from collections.abc import Iterator

from guardrail_policies.detectors import pii, secrets
from guardrail_policies.detectors.folding import Detector, TextViews
from guardrail_policies.detectors.patterns import compile_pattern, compile_words
from guardrail_policies.evidence import Stage
from guardrail_policies.schema import Condition, Policy


class Scanner:
    def __init__(self, policy: Policy) -> None:
        self._rules = [(r, _detectors(r.match)) for r in policy.rules if r.match.reads_text]

    def scan(self, text: str, stage: Stage) -> Iterator[tuple[str, int, int]]:
        """Each match as (rule id, start, end), in the offsets of `text` as given."""
        rules = [(rule, detectors) for rule, detectors in self._rules if rule.covers(stage)]
        if rules and text:
            views = TextViews(text)
            for rule, detectors in rules:
                spans = {span for detector in detectors for span in views.find(detector)}
                yield from ((rule.id, start, end) for start, end in sorted(spans))


def _detectors(match: Condition) -> list[Detector]:
    if match.pattern is not None:
        return [compile_pattern(match.pattern, match.case_sensitive)]
    if match.words is not None:
        return [compile_words(match.words, match.case_sensitive)]
    if match.secret is not None:
        return [secrets.detector(match.secret)]
    return [pii.DETECTORS[kind] for kind in match.pii or ()]
