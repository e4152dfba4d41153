"""Reading through JSON's escapes, markup and encodings, without losing the original offsets."""

from collections.abc import Iterator, Sequence

from guardrail_policies.detectors import markup
from guardrail_policies.detectors.decoded import Decoded, json_replacements, json_unescaped
from guardrail_policies.detectors.encodings import Hidden, compacted
from guardrail_policies.detectors.folding import Finder, Place, TextViews, fold, without_controls

_EMPHASIS_BYTES = markup.EMPHASIS_MARKS.encode()
# Structured output holds Markdown inside JSON's strings, so JSON comes first.
_DECODERS = (json_replacements, markup.replacements)


class EscapedViews:
    """The views of a text, and of the same text decoded. No span cuts an escape in two."""

    def __init__(self, text: str, decoders: Sequence[markup.Decoder] = _DECODERS) -> None:
        self._written = TextViews(text)
        self._inner: tuple[Decoded, EscapedViews] | None = None
        for index, decoder in enumerate(decoders):
            decoded = Decoded(text, decoder(text))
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


class HiddenViews:
    """The views of whatever a text hides in base64, hex, spaced-out letters or tags."""

    def __init__(self, text: str) -> None:
        self._unescaped = Decoded(text, json_replacements(text))
        self._hidden = Hidden(self._unescaped.text)
        self.text = self._hidden.text
        self._views = EscapedViews(self.text) if self.text else None

    def find(self, finder: Finder) -> Iterator[Place]:
        """Run a finder on the hidden text, and give the places where its matches are written."""
        for start, end in self._views.find(finder) if self._views else ():
            for place in self._hidden.written_spans(start, end):
                yield self._unescaped.written_span(*place)


def skeleton(text: str) -> bytes:
    """The text at each step of decoding, folded and with no emphasis marks at all.

    It has no offsets, so it is much quicker to make than the views. A run of ASCII that stands in
    any view stands here too, less those marks.
    """
    from_json = json_unescaped(text)
    steps = "\n".join(dict.fromkeys([text, from_json, markup.unescaped(from_json)]))
    return without_controls(steps if steps.isascii() else fold(steps), also=_EMPHASIS_BYTES)


def shown_length(text: str) -> int:
    """How many visible characters a reader has seen, once a stream has come this far."""
    text = markup.without_unfinished(text)
    for decoder in _DECODERS:
        text = Decoded(text, decoder(text)).text
    return len("".join(compacted(fold(text)).split()))
