"""A policy's built-in text rules, compiled and run over text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from guardrail_policies.built_in import built_in_detector, exemptions_lookahead, exemptions_of
from guardrail_policies.detectors.base import SHORTEST_LOOKAHEAD, Span, Text
from guardrail_policies.schema import Policy, Rule

Match = tuple[str, int, int]
"""A rule's id, and where it starts and ends in the text as given."""


class Scanner:
    """Runs the rules whose detectors are built in. They are quick, and cannot fail."""

    def __init__(self, policy: Policy) -> None:
        self._rules = [
            (rule, built_in_detector(rule.match))
            for rule in policy.rules
            if rule.match.reads_text and not rule.match.detector
        ]
        removing = [rule for rule in policy.enforced_rules if rule.removes_text]
        needed = [detector.lookahead for rule, detector in self._rules if rule in removing]
        needed += [exemptions_lookahead(rule.match) for rule in removing]
        self.lookahead_characters = max([SHORTEST_LOOKAHEAD, *needed])
        """How many visible characters a stream must look ahead to see a match whole."""

    def scan_fields(self, text: Text, lengths: Sequence[int]) -> list[Match]:
        """The distinct matches in a text that is made of fields with these lengths.

        Fields are read joined and apart, since joining can hide where a word starts.
        """
        matches = list(self.scan(text))
        offset = 0
        for length in lengths:
            own = self.scan(replace(text, value=text.value[offset : offset + length]))
            matches += [(rule, start + offset, end + offset) for rule, start, end in own]
            offset += length
        return list(dict.fromkeys(matches))

    def scan(self, text: Text) -> Iterator[Match]:
        """The matches of every rule that covers the text's stage."""
        if not text.value:
            return
        for rule, detector in self._rules:
            if rule.covers(text.stage):
                yield from matches_of(rule, detector.detect(text), text)


def matches_of(rule: Rule, spans: Iterable[Span], text: Text) -> Iterator[Match]:
    """The spans that have the label and the score which the rule asks for, and are not exempt."""
    labels = rule.match.label
    least_score = rule.match.score
    if rule.match.exempt and spans:
        spans = exemptions_of(rule.match).kept(spans, text)
    for span in spans:
        has_label = labels is None or span.label in labels
        if has_label and (least_score is None or span.score >= least_score):
            yield rule.id, span.start, span.end
