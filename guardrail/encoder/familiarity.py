"""Telling text that the model was not measured on: other languages, encodings and noise."""

from collections.abc import Sequence

import numpy as np

from guardrail.encoder.quantise import Floats

FAMILIARITY_SPAN = 64
_SHORTEST_SPAN = 6


def is_unfamiliar(table: Floats, tokens: Sequence[int]) -> bool:
    """Whether any stretch of the text looks more foreign or garbled than not.

    The table's last entry is the intercept. A word or two says too little, so it is averaged
    as if the text were longer.
    """
    sums = np.concatenate([[0.0], np.cumsum(table[np.asarray(tokens, np.int64)])])
    span = min(FAMILIARITY_SPAN, len(tokens))
    worst = (sums[span:] - sums[: len(sums) - span]).max()
    return bool(worst / max(span, _SHORTEST_SPAN) + table[-1] > 0)
