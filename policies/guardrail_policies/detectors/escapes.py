"""Reading through JSON's escapes and then through markup, without losing the original offsets."""

import json
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence

from guardrail_policies.detectors import markup
from guardrail_policies.detectors.folding import Finder, Place, TextViews, fold, without_controls
from guardrail_policies.detectors.markup import Replacement

Decoder = Callable[[str], Iterable[Replacement]]

_ESCAPE = re.compile(
    r'\\(?:u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u[0-9a-fA-F]{4}|[nrtbf"\\/])'
)
_EMPHASIS_BYTES = markup.EMPHASIS_MARKS.encode()


def _json_replacements(text: str) -> Iterator[Replacement]:
    if "\\" in text:
        for escape in _ESCAPE.finditer(text):
            yield escape.start(), escape.end(), _json_character(escape)


def _json_character(escape: re.Match[str]) -> str:
    return str(json.loads(f'"{escape[0]}"'))


# Structured output holds Markdown inside JSON's strings, so JSON comes first.
_DECODERS = (_json_replacements, markup.replacements)


class _Decoded:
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


class EscapedViews:
    """The views of a text, and of the same text decoded. No span cuts an escape in two."""

    def __init__(self, text: str, decoders: Sequence[Decoder] = _DECODERS) -> None:
        self._written = TextViews(text)
        self._inner: tuple[_Decoded, EscapedViews] | None = None
        for index, decoder in enumerate(decoders):
            decoded = _Decoded(text, decoder(text))
            if decoded.text != text:
                self._inner = decoded, EscapedViews(decoded.text, decoders[index + 1 :])
                break

    def find(self, finder: Finder) -> Iterator[Place]:
        """Run a finder on every view, and give its matches as offsets into the written text."""
        if self._inner is None:
            yield from self._written.find(finder)
            return
        decoded, views = self._inner
        found = [decoded.written_span(start, end) for start, end in views.find(finder)]
        yield from found
        ends = {end for _, end in found}
        for start, end in self._written.find(finder):
            opening = decoded.piece_around(start)
            closing = decoded.piece_around(end)
            # In "\nada@example.com" the "n" only looks like part of the address.
            if not (opening and end in ends):
                yield opening[0] if opening else start, closing[1] if closing else end


def skeleton(text: str) -> bytes:
    """The text at each step of decoding, folded and with no emphasis marks at all.

    It has no offsets, so it is much quicker to make than the views. A run of ASCII that stands in
    any view stands here too, less those marks.
    """
    from_json = _ESCAPE.sub(_json_character, text) if "\\" in text else text
    steps = "\n".join(dict.fromkeys([text, from_json, markup.unescaped(from_json)]))
    return without_controls(steps if steps.isascii() else fold(steps), also=_EMPHASIS_BYTES)


def shown_length(text: str) -> int:
    """How many visible characters a reader has seen, once a stream has come this far."""
    text = markup.without_unfinished(text)
    for decoder in _DECODERS:
        text = _Decoded(text, decoder(text)).text
    return len("".join(fold(text).split()))
