"""The detector behind each kind of rule that needs no code from the user."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from guardrail_policies.conditions import Condition, Exemption
from guardrail_policies.detectors import pii, secrets
from guardrail_policies.detectors.base import (
    LONGEST_LOOKAHEAD,
    SHORTEST_LOOKAHEAD,
    UNBOUNDED_LOOKAHEAD,
    Span,
    Text,
)
from guardrail_policies.detectors.escapes import EscapedViews, HiddenViews
from guardrail_policies.detectors.exemptions import Exemptions
from guardrail_policies.detectors.folding import Finder
from guardrail_policies.detectors.hosts import as_domain, has_public_ending
from guardrail_policies.detectors.links import OutsideLinks
from guardrail_policies.detectors.patterns import compile_pattern, compile_words
from guardrail_policies.detectors.prompt_leaks import PromptLeaks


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
        hidden = text.derived(HiddenViews)
        views: list[EscapedViews | HiddenViews] = []
        if self.may_match is None or text.derived(self.may_match):
            views.append(text.derived(EscapedViews))
        if hidden.text and (self.may_match is None or self.may_match(hidden.text)):
            views.append(hidden)
        found = (place for own in views for finder in self.finders for place in own.find(finder))
        # Unlike a set, it keeps them nearly in order, which makes the sort quick.
        places = dict.fromkeys(found)
        return [Span(start, end) for start, end in sorted(places)]


BuiltIn = Undisguised | OutsideLinks | PromptLeaks


def built_in_detector(match: Condition) -> BuiltIn:
    """The detector for any test of text but `detector`."""
    if match.url is not None:
        return OutsideLinks([as_domain(listed) for listed in match.url.outside])
    if match.leak is not None:
        return PromptLeaks(exemptions_of(match).blank)
    if match.pattern is not None:
        finder = compile_pattern(match.pattern, match.case_sensitive)
        return Undisguised([finder], _longest_match(match.pattern))
    if match.words is not None:
        finder = compile_words(match.words, match.case_sensitive)
        return Undisguised([finder], max(map(len, match.words)))
    if match.secret is not None:
        return Undisguised([secrets.finder(match.secret)], may_match=secrets.may_hold_any)
    return Undisguised([pii.FINDERS[kind] for kind in match.pii or ()])


def exemptions_of(match: Condition) -> Exemptions:
    """The compiled `except` of a condition."""
    return _compiled(match.exempt or (), match.case_sensitive)


def exemptions_lookahead(match: Condition) -> int:
    """How far a stream must look past a match to see whether it is exempt."""
    listed = match.exempt or ()
    lengths = (_longest_match(e.pattern) if e.pattern else len(e.phrase or "") for e in listed)
    return min(max(lengths, default=0), LONGEST_LOOKAHEAD)


@lru_cache(maxsize=256)
def _compiled(listed: tuple[Exemption, ...], case_sensitive: bool) -> Exemptions:
    phrases = [each.phrase for each in listed if each.phrase]
    patterns = [each.pattern for each in listed if each.pattern]
    domains = [as_domain(each.domain) for each in listed if each.domain]
    for phrase in phrases:
        with contextlib.suppress(ValueError):  # most phrases are no domains
            if has_public_ending(domain := as_domain(phrase)):
                domains.append(domain)
    return Exemptions(phrases, patterns, domains, case_sensitive)


def _longest_match(pattern: str) -> int:
    """An upper bound, from the pattern's length and its counted repeats."""
    plain = re.sub(r"\\.|\[[^\]]*\]", "x", pattern)
    if re.search(r"[*+]|,\}", plain):
        return max(UNBOUNDED_LOOKAHEAD, len(plain))
    length = len(plain)
    for group, count in re.findall(r"(\)?)\{(?:\d+,)?(\d+)\}", plain):
        length = length * int(count) if group else length + int(count)
    return min(length, LONGEST_LOOKAHEAD)
