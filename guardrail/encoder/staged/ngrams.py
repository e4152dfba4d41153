"""A small linear model of harm over token ids."""

import numpy as np
from numpy.typing import NDArray

from guardrail.encoder.quantise import Floats
from guardrail.encoder.staged.windows import Tokens, Window

BUCKETS = 1 << 18
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Buckets 0 and 1 hold the intercepts for responses and for requests.
_RESERVED = 2


def ngram_features(window: Window) -> tuple[NDArray[np.int64], Floats]:
    """The buckets of a window's hashed 1- and 2-grams, and the value of each.

    This head sees no word order beyond that, so it errs differently from the network.
    """
    ids = np.asarray(window.ids, np.uint64)
    request = ids[: window.response_start]
    response = ids[window.response_start :]
    if window.has_response:
        groups = [(_hashed(response, 1), 1.0), (_hashed(request, 2), 0.4)]
    else:
        groups = [(_hashed(request, 3), 1.0)]
    groups.append((np.array([0 if window.has_response else 1]), 1.0))
    values = [np.full(len(buckets), weight / len(buckets) ** 0.5) for buckets, weight in groups]
    return np.concatenate([b for b, _ in groups]), np.concatenate(values).astype(np.float32)


def _hashed(ids: NDArray[np.uint64], salt: int) -> NDArray[np.int64]:
    grams = np.concatenate([ids, (ids[:-1] + np.uint64(1) << np.uint64(20)) + ids[1:]])
    mixed = (grams + np.uint64(salt << 44)) * _MULTIPLIER >> np.uint64(40)
    return np.unique(mixed % np.uint64(BUCKETS - _RESERVED)).astype(np.int64) + _RESERVED


def ngram_logit(table: Floats, window: Window) -> float:
    """The linear model's logit of harm for a window."""
    buckets, values = ngram_features(window)
    return float(table[buckets] @ values)


def judged_tokens(window: Window) -> Tokens:
    """The tokens of the text being judged, without its context or control tokens."""
    return window.ids[window.response_start if window.has_response else 1 : -1]
