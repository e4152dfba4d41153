"""Turning matches into findings, with a bound on how many are listed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from guardrail_policies.evidence import Finding
from guardrail_policies.scanner import Match

MOST_LISTED_MATCHES = 1_000


class FindingCap:
    """Lists a check's first matches one by one, and the rest as one for each rule and part.

    That bounds a decision and its record, and every match is still redacted in its own place.
    """

    def __init__(self, room: int = MOST_LISTED_MATCHES) -> None:
        self._room = room

    def findings(
        self, matches: Sequence[Match], part: str, in_history: bool, editable: bool
    ) -> Iterator[Finding]:
        """The findings for one part's matches. Each that is listed uses up some of the room."""
        finding = partial(Finding, part=part, in_history=in_history, editable=editable)
        listed = matches[: self._room]
        self._room -= len(listed)
        for rule, start, end in listed:
            yield finding(rule=rule, start=start, end=end)
        rest: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for rule, start, end in matches[len(listed) :]:
            rest[rule].append((start, end))
        for rule, spans in rest.items():
            first = min(start for start, _ in spans)
            last = max(end for _, end in spans)
            yield finding(rule=rule, start=first, end=last, matches=len(spans), pieces=tuple(spans))
