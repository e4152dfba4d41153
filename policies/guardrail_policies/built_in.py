"""The detector behind each kind of rule that needs no code from the user."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from guardrail_policies.conditions import Condition
from guardrail_policies.detectors import pii, secrets
from guardrail_policies.detectors.base import (
    LONGEST_LOOKAHEAD,
    SHORTEST_LOOKAHEAD,
    UNBOUNDED_LOOKAHEAD,
    Span,
    Text,
)
from guardrail_policies.detectors.escapes import EscapedViews
from guardrail_policies.detectors.folding import Finder
from guardrail_policies.detectors.patterns import compile_pattern, compile_words


@dataclass(frozen=True)
class Undisguised:
    """A detector that runs its finders on the text as written and as a reader will see it."""

    finders: Sequence[Finder]
    lookahead: int = SHORTEST_LOOKAHEAD
    may_match: Callable[[str], bool] | None = None
    """A quick test that spares most texts the search."""
    version: str = "built-in"

    def detect(self, text: Text) -> list[Span]:
        """The distinct matches, in order."""
        if self.may_match is not None and not text.derived(self.may_match):
            return []
        views = text.derived(EscapedViews)
        # Unlike a set, it keeps them nearly in order, which makes the sort quick.
        places = dict.fromkeys(place for finder in self.finders for place in views.find(finder))
        return [Span(start, end) for start, end in sorted(places)]


def built_in_detector(match: Condition) -> Undisguised:
    """The detector for a pattern, words, secret or pii condition."""
    if match.pattern is not None:
        finder = compile_pattern(match.pattern, match.case_sensitive)
        return Undisguised([finder], _longest_match(match.pattern))
    if match.words is not None:
        finder = compile_words(match.words, match.case_sensitive)
        return Undisguised([finder], max(map(len, match.words)))
    if match.secret is not None:
        return Undisguised([secrets.finder(match.secret)], may_match=secrets.may_hold_any)
    return Undisguised([pii.FINDERS[kind] for kind in match.pii or ()])


def _longest_match(pattern: str) -> int:
    """An upper bound, from the pattern's length and its counted repeats."""
    plain = re.sub(r"\\.|\[[^\]]*\]", "x", pattern)
    if re.search(r"[*+]|,\}", plain):
        return max(UNBOUNDED_LOOKAHEAD, len(plain))
    length = len(plain)
    for group, count in re.findall(r"(\)?)\{(?:\d+,)?(\d+)\}", plain):
        length = length * int(count) if group else length + int(count)
    return min(length, LONGEST_LOOKAHEAD)
