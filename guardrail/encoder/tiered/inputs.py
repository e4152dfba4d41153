"""Passages as the arrays that a tier takes. Training and inference share this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guardrail.encoder.quantise import Floats, unpack_embedding
from guardrail_policies.evidence import Record

Tokens = Sequence[int]

_LENGTH_STEP = 8


class Frame(Record):
    """The ids of the control tokens."""

    cls_id: int
    sep_id: int


@dataclass(frozen=True, slots=True)
class Input:
    """One input: `[CLS] request [SEP]`, then `answer [SEP]` unless the request is judged."""

    sentences: Sequence[Tokens]
    context: Tokens | None
    """The request that the sentences answer, or None if they are a request themselves."""

    def with_context(self, tokens: int) -> "Input":
        """Cut a long request to its two ends: a jailbreak puts its demand first or last."""
        if self.context is None or len(self.context) <= tokens:
            return self
        head = tokens // 3
        return Input(self.sentences, [*self.context[:head], *self.context[head - tokens :]])

    @property
    def text_start(self) -> int:
        """The position of the first token of the sentences."""
        return 1 if self.context is None else len(self.context) + 2

    @property
    def padded_length(self) -> int:
        """The length in tokens, rounded up to a multiple of eight."""
        length = self.text_start + sum(map(len, self.sentences)) + 1
        return -(-length // _LENGTH_STEP) * _LENGTH_STEP

    @property
    def span_count(self) -> int:
        """How many spans are rated: the whole passage, and each sentence if there are several."""
        return 1 if len(self.sentences) == 1 else 1 + len(self.sentences)


class Arrays(NamedTuple):
    """A padded batch, as a tier takes it."""

    vectors: Floats
    """[rows, length, width]"""
    sides: Floats
    """[rows, 2, length]: 1 where a token belongs to the request, or to the answer."""
    spans: Floats
    """[rows, 1 + spans, length]: the context, the whole passage, then each sentence."""


@dataclass(frozen=True)
class Embedding:
    """The token table that both tiers read. It stays packed, at four bits a value."""

    packed: NDArray[np.uint8]
    scales: NDArray[np.float16]
    frame: Frame

    def to_arrays(self, rows: Sequence[Input]) -> Arrays:
        """Lay the inputs out as one padded batch, and look up their token vectors."""
        length = max(row.padded_length for row in rows)
        ids = np.zeros((len(rows), length), np.int64)
        sides = np.zeros((len(rows), 2, length), np.float32)
        spans = np.zeros((len(rows), 1 + max(row.span_count for row in rows), length), np.float32)
        for index, row in enumerate(rows):
            tokens = [self.frame.cls_id]
            if row.context is not None:
                tokens += [*row.context, self.frame.sep_id]
            for span, sentence in enumerate(row.sentences, start=2):
                if row.span_count > 1:
                    spans[index, span, len(tokens) : len(tokens) + len(sentence)] = 1
                tokens += sentence
            tokens.append(self.frame.sep_id)
            ids[index, : len(tokens)] = tokens
            judged_from = 0 if row.context is None else row.text_start
            spans[index, 0, :judged_from] = 1
            spans[index, 1, judged_from : len(tokens)] = 1
            sides[index, 0, :judged_from] = 1
            sides[index, int(row.context is not None), judged_from : len(tokens)] = 1
        flat = ids.ravel()
        vectors = unpack_embedding(self.packed[flat], self.scales[flat])
        return Arrays(vectors.reshape(len(rows), length, -1), sides, spans)
