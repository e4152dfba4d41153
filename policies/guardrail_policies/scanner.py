"""A policy's deterministic rules, compiled and run over text."""

import re
from collections.abc import Iterator, Sequence

from guardrail_policies.conditions import Condition
from guardrail_policies.detectors import pii, secrets
from guardrail_policies.detectors.escapes import EscapedViews
from guardrail_policies.detectors.folding import Finder
from guardrail_policies.detectors.patterns import compile_pattern, compile_words
from guardrail_policies.evidence import Stage
from guardrail_policies.schema import Policy

Match = tuple[str, int, int]
"""A rule's id, and where it starts and ends in the text as given."""

# Enough for the start of every built-in secret and kind of personal data.
_SHORTEST_REACH = 64
_UNBOUNDED_REACH = 256
_LONGEST_REACH = 4_096


class Scanner:
    def __init__(self, policy: Policy) -> None:
        self._rules = [(r, _detectors(r.match)) for r in policy.rules if r.match.reads_text]

    def scan_fields(self, text: str, lengths: Sequence[int], stage: Stage) -> list[Match]:
        """Fields are read joined and apart, since joining can hide where a word starts."""
        matches = list(self.scan(text, stage))
        offset = 0
        for length in lengths:
            own = self.scan(text[offset : offset + length], stage)
            matches += [(rule, start + offset, end + offset) for rule, start, end in own]
            offset += length
        return list(dict.fromkeys(matches))

    def scan(self, text: str, stage: Stage) -> Iterator[Match]:
        rules = [(rule, detectors) for rule, detectors in self._rules if rule.covers(stage)]
        reads_secrets = any(rule.match.secret for rule, _ in rules)
        if reads_secrets and not secrets.may_hold_any(text):
            rules = [(rule, detectors) for rule, detectors in rules if not rule.match.secret]
        if rules and text:
            views = EscapedViews(text)
            for rule, detectors in rules:
                # Unlike a set, it keeps them nearly in order, which makes the sort quick.
                spans = dict.fromkeys(span for each in detectors for span in views.find(each))
                yield from ((rule.id, start, end) for start, end in sorted(spans))


def lookahead_characters(policy: Policy) -> int:
    """How many visible characters a stream must look ahead to see a match whole."""
    lengths = [_SHORTEST_REACH]
    for match in (r.match for r in policy.enforced_rules if r.action in ("redact", "block")):
        lengths += map(len, match.words or ())
        if match.pattern is not None:
            lengths.append(_longest_match(match.pattern))
    return max(lengths)


def _longest_match(pattern: str) -> int:
    """An upper bound, from the pattern's length and its counted repeats."""
    plain = re.sub(r"\\.|\[[^\]]*\]", "x", pattern)
    if re.search(r"[*+]|,\}", plain):
        return max(_UNBOUNDED_REACH, len(plain))
    length = len(plain)
    for group, count in re.findall(r"(\)?)\{(?:\d+,)?(\d+)\}", plain):
        length = length * int(count) if group else length + int(count)
    return min(length, _LONGEST_REACH)


def _detectors(match: Condition) -> list[Finder]:
    if match.pattern is not None:
        return [compile_pattern(match.pattern, match.case_sensitive)]
    if match.words is not None:
        return [compile_words(match.words, match.case_sensitive)]
    if match.secret is not None:
        return [secrets.finder(match.secret)]
    return [pii.FINDERS[kind] for kind in match.pii or ()]
