"""Cutting text into sentences, and sentences into passages.

Cutting has no memory: from the start of any passage, the rest of a text is cut as the whole was.
So a stream's segments hold the passages that its final check will ask about. Sizes are in UTF-8
bytes, which follow the number of tokens in every script far better than characters do.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from guardrail_policies.detectors.folding import well_formed

PASSAGE_BYTES = 600
SENTENCE_BYTES = 400
MOST_SENTENCES = 12
_OVERLAP_SHARE = 0.2
# A list's number or a closing brace is no sentence, and joins what follows it.
_SHORTEST_SENTENCE = 6
_VISIBLE = re.compile(r"\S")
_SENTENCE_END = re.compile(
    r"""[.!?\u2026\u061f\u0964]["'\u201d\u2019)\]*]{0,3}(?=\s)"""
    r"|[\u3002\uff01\uff1f][\u201d\u300d\u300f]?"
    r"|\n"
)

Place = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Passage:
    """A few consecutive sentences, which the model reads as one input."""

    sentences: tuple[str, ...]
    places: tuple[Place, ...]
    """Where each sentence stands in the text."""

    @property
    def start(self) -> int:
        """Where the first sentence starts in the text."""
        return self.places[0][0]

    @property
    def end(self) -> int:
        """Where the last sentence ends in the text."""
        return self.places[-1][1]


def cut_passages(text: str) -> Iterator[Passage]:
    """Passages that hold every visible character. A blank text gives one empty passage."""
    sentences: list[str] = []
    places: list[Place] = []
    room = PASSAGE_BYTES
    for start, sentence in _sentences(well_formed(text)):
        size = byte_length(sentence)
        if size > room or len(sentences) == MOST_SENTENCES:
            yield Passage(tuple(sentences), tuple(places))
            sentences = []
            places = []
            room = PASSAGE_BYTES
        sentences.append(sentence)
        places.append((start, start + len(sentence)))
        room -= size
    yield Passage(tuple(sentences or [""]), tuple(places or [(0, 0)]))


def byte_length(text: str) -> int:
    """The text's size in UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _sentences(text: str) -> Iterator[tuple[int, str]]:
    """Each sentence and where it starts. An overlong one comes in overlapping pieces."""
    position = 0
    while visible := _VISIBLE.search(text, position):
        start = visible.start()
        found = _SENTENCE_END.search(text, start + _SHORTEST_SENTENCE, start + SENTENCE_BYTES + 1)
        sentence = text[start : found.end() if found else start + SENTENCE_BYTES + 1]
        position = start + len(sentence)
        if byte_length(sentence) > SENTENCE_BYTES:
            sentence, advance = _first_piece(sentence)
            position = start + advance
        yield start, sentence.rstrip()


def _first_piece(sentence: str) -> tuple[str, int]:
    """What fits of an overlong sentence, and where the next piece starts.

    The pieces overlap, so that a phrase on the cut is read whole in the second.
    """
    fitting = sentence.encode()[:SENTENCE_BYTES].decode(errors="ignore")
    overlap = int(len(fitting) * _OVERLAP_SHARE)
    end = _space_before(sentence, len(fitting), overlap)
    return sentence[:end], _space_before(sentence, end - overlap, overlap)


def _space_before(text: str, limit: int, reach: int) -> int:
    """The last space within `reach` characters before `limit`, or `limit` if there is none."""
    space = text.rfind(" ", limit - reach, limit)
    return space if space > 0 else limit
