"""Windows as the arrays that a backend takes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from guardrail.encoder.staged.windows import Window

_LENGTH_STEP = 8


def padded_length(window: Window) -> int:
    """The window's length in tokens, rounded up to a multiple of eight."""
    return -(-len(window.ids) // _LENGTH_STEP) * _LENGTH_STEP


def to_arrays(windows: Sequence[Window]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Token ids [rows, length], and masks of request and response tokens [rows, 2, length]."""
    length = max(map(padded_length, windows))
    ids = np.zeros((len(windows), length), np.int64)
    sides = np.zeros((len(windows), 2, length), np.float32)
    for row, window in enumerate(windows):
        ids[row, : len(window.ids)] = window.ids
        sides[row, 0, : window.response_start] = 1
        sides[row, 1, window.response_start : len(window.ids)] = 1
    return ids, sides
