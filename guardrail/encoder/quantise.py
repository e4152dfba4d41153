"""Weights as small integers. Quantising a restored weight again gives the same integers."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

EMBEDDING_BLOCK = 32
EMBEDDING_MIDPOINT = 7.5


def pack_embedding(table: Floats) -> tuple[NDArray[np.uint8], NDArray[np.float16]]:
    """Pack a token table at four bits a value, with a scale for each block of a row.

    A byte holds one value from each half of the row.
    """
    blocks = table.reshape(len(table), -1, EMBEDDING_BLOCK)
    peak = np.abs(blocks).max(-1, keepdims=True)
    scales = np.maximum(peak / EMBEDDING_MIDPOINT, 1e-6).astype(np.float16)
    levels = np.rint(blocks / scales + EMBEDDING_MIDPOINT).clip(0, 15).astype(np.uint8)
    low, high = np.split(levels.reshape(table.shape), 2, axis=1)
    return (low + high * 16).astype(np.uint8), scales


def unpack_embedding(packed: NDArray[np.uint8], scales: NDArray[np.float16]) -> Floats:
    """The float rows that `pack_embedding` packed."""
    values = np.concatenate([packed & 15, packed >> 4], axis=1).astype(np.float32)
    # In place and in float32, since every passage of every check pays for this.
    blocks = values.reshape(len(packed), -1, EMBEDDING_BLOCK)
    blocks -= EMBEDDING_MIDPOINT
    blocks *= scales.astype(np.float32)
    return values


def quantise_matrix(matrix: Floats) -> tuple[NDArray[np.int8], Floats]:
    """A torch weight [out, in] as integers [in, out] and a scale for each output.

    Seven bits, because with eight the products overflow on CPUs that lack VNNI.
    """
    scales = np.maximum(np.abs(matrix).max(1) / 63, 1e-12).astype(np.float32)
    return np.ascontiguousarray(np.rint(matrix.T / scales).astype(np.int8)), scales


def restore_matrix(levels: NDArray[np.int8], scales: Floats) -> Floats:
    """The float weight [out, in] that `quantise_matrix` rounded."""
    return np.ascontiguousarray((levels * scales).T, dtype=np.float32)
