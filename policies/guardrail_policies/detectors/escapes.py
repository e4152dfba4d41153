"""Reading through JSON's backslash escapes wherever they stand, as in structured output."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from guardrail_policies.detectors.folding import Detector, Span, TextViews

_ESCAPE = re.compile(
    r'\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|\\u[0-9a-fA-F]{4}|\\[nrtbf"\\/]'
)


class EscapedViews:
    """The views of a text, and of the same text decoded. No span cuts an escape in two."""

    def __init__(self, text: str) -> None:
        self._written = TextViews(text)
        self._escapes = [match.span() for match in _ESCAPE.finditer(text)] if "\\" in text else []
        self._decoded_at: list[int] = []
        saved = 0
        for start, end in self._escapes:
            self._decoded_at.append(start - saved)
            saved += end - start - 1
        self._decoded = TextViews(_ESCAPE.sub(_decode, text)) if self._escapes else None

    def find(self, detector: Detector) -> Iterator[Span]:
        if self._decoded is None:
            yield from self._written.find(detector)
            return
        found = [(self._offset(a), self._offset(b)) for a, b in self._decoded.find(detector)]
        yield from found
        ends = {end for _, end in found}
        for start, end in self._written.find(detector):
            opening, closing = self._escape_round(start), self._escape_round(end)
            # In "\nada@example.com" the "n" only looks like part of the address.
            if not (opening and end in ends):
                yield opening[0] if opening else start, closing[1] if closing else end

    def _offset(self, decoded: int) -> int:
        before = bisect_left(self._decoded_at, decoded) - 1
        return (
            decoded
            if before < 0
            else self._escapes[before][1] + decoded - self._decoded_at[before] - 1
        )

    def _escape_round(self, offset: int) -> Span | None:
        index = bisect_right(self._escapes, (offset, 0)) - 1
        return self._escapes[index] if index >= 0 and offset < self._escapes[index][1] else None


def _decode(escape: re.Match[str]) -> str:
    return str(json.loads(f'"{escape[0]}"'))
