"""Text to token ids, with no way for text to become a control token."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain

from tokenizers import Tokenizer

_SURROGATE = re.compile("[\ud800-\udfff]")
# The tokenizer keeps about 300 bytes of offsets a token, so long text goes through in pieces.
_PIECE_CHARS = 16_000
_CONTEXT_EDGE = 300


class TextTokenizer:
    """A tokenizer that never truncates, and reads "[SEP]" and the like as plain text."""

    def __init__(self, definition: str) -> None:
        self._tokenizer = Tokenizer.from_str(definition)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True

    def encode(self, text: str) -> list[int]:
        """The ids of the whole text."""
        return list(chain.from_iterable(self.encode_in_pieces(text)))

    def encode_in_pieces(self, text: str) -> Iterator[list[int]]:
        """The ids a stretch at a time, so that other work can go on between stretches."""
        for piece in _pieces(text):
            yield self._tokenizer.encode(
                _SURROGATE.sub("\ufffd", piece), add_special_tokens=False
            ).ids

    def encode_sentences(self, sentences: Sequence[str]) -> list[list[int]]:
        """The ids of each sentence. A space goes first, so they are the same wherever it is."""
        spaced = [_SURROGATE.sub("\ufffd", f" {sentence}") for sentence in sentences]
        return [self._tokenizer.encode(text, add_special_tokens=False).ids for text in spaced]

    def encode_context(self, request: str) -> list[int]:
        """The ids of a request's two ends, which is all of it that an answer is read with."""
        if len(request) > 2 * _CONTEXT_EDGE:
            request = f"{request[:_CONTEXT_EDGE]} {request[-_CONTEXT_EDGE:]}"
        words = " ".join(request.split())
        return self.encode_sentences([words])[0] if words else []

    def decode(self, ids: list[int]) -> str:
        """The text that the token ids stand for."""
        return str(self._tokenizer.decode(ids))

    def definition(self) -> str:
        """The tokenizer as compact JSON, which the constructor takes."""
        return json.dumps(json.loads(self._tokenizer.to_str()), separators=(",", ":"))


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > _PIECE_CHARS:
        limit = start + _PIECE_CHARS
        space = text.rfind(" ", limit - 200, limit)
        end = space if space > 0 else limit
        yield text[start:end]
        start = end
    yield text[start:]
