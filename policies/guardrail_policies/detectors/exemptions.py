"""A rule's `except`: the spans in which its matches do not count."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import re2

from guardrail_policies.detectors.base import Span, Text
from guardrail_policies.detectors.decoded import Decoded, json_replacements
from guardrail_policies.detectors.email_addresses import emails
from guardrail_policies.detectors.folding import Finder, Place, well_formed
from guardrail_policies.detectors.hosts import hosts_in, is_under
from guardrail_policies.detectors.links import links
from guardrail_policies.detectors.patterns import compile_pattern
from guardrail_policies.detectors.word_edges import is_inside_word

_NUMBER = re.compile(r"[+(]?\d[\d\s().\u2010-\u2015-]{4,40}\d")
_SHORTEST_NATIONAL = 8
_UP_TO_PATH = re.compile(r"(?:\w+:)?/*[^/?#]*")
_CLOSING_MARKS = ".,:;!?)]\"'"


class Exemptions:
    """Drops the matches that lie wholly inside a listed phrase, pattern or domain.

    These are sought only as they are written. A look-alike of a listed address is another address.
    """

    def __init__(
        self,
        phrases: Sequence[str] = (),
        patterns: Sequence[str] = (),
        domains: Sequence[str] = (),
        case_sensitive: bool = False,
    ) -> None:
        self._finders = [compile_pattern(pattern, case_sensitive) for pattern in patterns]
        if phrases:
            self._finders.append(_phrase_finder(phrases, case_sensitive))
        self._numbers = {_digits(phrase) for phrase in phrases if _NUMBER.fullmatch(phrase)}
        self._domains = domains

    def kept(self, spans: Iterable[Span], text: Text) -> list[Span]:
        """The spans that no exemption covers."""
        spans = [span for span in spans if not self._is_number(text.value[span.start : span.end])]
        if not spans:
            return []
        whole_links = dict(self._links(text))
        places = [*self._places(text.value), *self._addresses(text.value)]
        for start, end in whole_links.items():  # what a link's path carries is not exempt
            places.append((start, start + len(_UP_TO_PATH.findall(text.value[start:end])[0])))
        places.sort()
        starts = [start for start, _ in places]
        furthest = list(accumulate((end for _, end in places), max))

        def is_exempt(span: Span) -> bool:
            index = bisect_right(starts, span.start) - 1
            if index >= 0 and span.end <= furthest[index]:
                return True
            link_end = whole_links.get(span.start)
            return link_end is not None and not text.value[link_end : span.end].strip(
                _CLOSING_MARKS
            )

        return [span for span in spans if not is_exempt(span)]

    def blank(self, text: str) -> str:
        """The text without its exempt phrases and patterns."""
        pieces = []
        position = 0
        for start, end in sorted(self._places(text)):
            pieces.append(text[position:start])
            position = max(position, end)
        return " ".join([*pieces, text[position:]])

    def _is_number(self, match: str) -> bool:
        """A listed phone number is exempt however it is grouped, also without its country code."""
        if not (self._numbers and _NUMBER.fullmatch(match)):
            return False
        digits = _digits(match)
        national = digits.lstrip("0")
        is_national = not match.startswith("+") and len(national) >= _SHORTEST_NATIONAL
        return any(
            own == digits or (is_national and own.endswith(national)) for own in self._numbers
        )

    def _places(self, text: str) -> Iterator[Place]:
        decoded = Decoded(text, json_replacements(text))
        for finder in self._finders:
            yield from finder(well_formed(text))
            if decoded.text != text:
                yield from (
                    decoded.written_span(*each) for each in finder(well_formed(decoded.text))
                )

    def _links(self, text: Text) -> list[Place]:
        found = text.derived(links) if self._domains else []
        leaving = {link.start for link in found if not link.stays_within(self._domains)}
        return [(link.start, link.end) for link in found if link.start not in leaving]

    def _addresses(self, text: str) -> Iterator[Place]:
        for start, end in emails(text) if self._domains else ():
            hosts = list(hosts_in(text[start:end]))
            if hosts and all(is_under(host, self._domains) for host in hosts):
                yield start, end


def _phrase_finder(phrases: Sequence[str], case_sensitive: bool) -> Finder:
    longest_first = sorted(phrases, key=len, reverse=True)
    patterns = (r"[\s\pZ]+".join(map(re2.escape, phrase.split())) for phrase in longest_first)
    anywhere = compile_pattern("|".join(patterns), case_sensitive)

    def whole_phrases(text: str) -> Iterator[Place]:
        for start, end in anywhere(text):
            if not (is_inside_word(text, start) or is_inside_word(text, end)):
                yield start, end

    return whole_phrases


def _digits(number: str) -> str:
    return "".join(filter(str.isdigit, number))
