"""A text with its escapes decoded, and the way back to the offsets that it had."""

import json
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from guardrail_policies.detectors.folding import Place
from guardrail_policies.detectors.markup import Replacement

_ESCAPE = re.compile(
    r'\\(?:u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u[0-9a-fA-F]{4}|[nrtbf"\\/])'
)
_COMMON = {"\\n": "\n", "\\t": "\t", '\\"': '"', "\\\\": "\\"}


def json_replacements(text: str) -> Iterator[Replacement]:
    """Each of JSON's escapes in the text, with the character that it stands for."""
    if "\\" in text:
        for escape in _ESCAPE.finditer(text):
            yield escape.start(), escape.end(), _json_character(escape)


def json_unescaped(text: str) -> str:
    """The text with JSON's escapes decoded, where no offsets are needed."""
    return _ESCAPE.sub(_json_character, text) if "\\" in text else text


def _json_character(escape: re.Match[str]) -> str:
    return _COMMON.get(escape[0]) or str(json.loads(f'"{escape[0]}"'))


class Decoded:
    """A text with some pieces replaced, and the way back to the offsets that it had."""

    def __init__(self, written: str, replacements: Iterable[Replacement]) -> None:
        self._starts = array("q")
        self._ends = array("q")
        self._shown_starts = array("q")
        self._shown_ends = array("q")
        pieces: list[str] = []
        position = 0
        length = 0
        for start, end, shown in replacements:
            pieces += (written[position:start], shown)
            length += start - position
            self._starts.append(start)
            self._ends.append(end)
            self._shown_starts.append(length)
            length += len(shown)
            self._shown_ends.append(length)
            position = end
        self.text = "".join(pieces) + written[position:]

    def written_span(self, start: int, end: int) -> Place:
        """Where `text[start:end]` is written."""
        return self._written_character(start)[0], self._written_character(end - 1)[1]

    def piece_around(self, written_offset: int) -> Place | None:
        """The replaced piece that this offset would cut in two."""
        index = bisect_left(self._starts, written_offset) - 1
        if index >= 0 and written_offset < self._ends[index]:
            return self._starts[index], self._ends[index]
        return None

    def _written_character(self, offset: int) -> Place:
        index = bisect_right(self._shown_starts, offset) - 1
        if index < 0:
            return offset, offset + 1
        if offset < self._shown_ends[index]:
            return self._starts[index], self._ends[index]
        start = self._ends[index] + offset - self._shown_ends[index]
        return start, start + 1
