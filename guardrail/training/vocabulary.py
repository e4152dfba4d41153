"""Pruning a byte-level BPE vocabulary. Text in a dropped token falls back to shorter ones."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from guardrail.encoder.tokens import TextTokenizer
from guardrail.errors import TrainingError

Merge = tuple[str, str]

# The base's commonest tokens stay even where our data lacks them.
_SHARE_KEPT_BY_RANK = 0.4


def prune_vocabulary(
    tokenizer: TextTokenizer, texts: Iterable[str], size: int, control_ids: list[int]
) -> tuple[TextTokenizer, list[int]]:
    """A tokenizer of about `size` tokens, and the old id of each new one.

    The control tokens come last, and are left out of the tokenizer.
    """
    definition = json.loads(tokenizer.definition())
    model = definition["model"]
    if model["type"] != "BPE":
        raise TrainingError(
            f"`vocabulary` needs a BPE tokenizer, and the base's is {model['type']}"
        )
    ids: dict[str, int] = model["vocab"]
    ranks = {(left, right): rank for rank, (left, right) in enumerate(model["merges"])}
    counts = Counter(token for text in texts for token in set(tokenizer.encode(text)))
    common = size * _SHARE_KEPT_BY_RANK
    kept = {token for token in ids if len(token) == 1}
    merges: set[Merge] = set()
    for token in sorted(ids, key=lambda t: (ids[t] >= common, -counts[ids[t]], ids[t])):
        if len(kept) >= size:
            break
        own = _merges_of(token, ranks)
        merges.update(own)
        kept.update([token], map("".join, own))
    order = sorted(kept, key=ids.__getitem__)
    pruned: dict[str, Any] = {
        "vocab": {token: index for index, token in enumerate(order)},
        "merges": sorted(merges, key=ranks.__getitem__),
    }
    definition |= {"model": model | pruned, "added_tokens": [], "post_processor": None}
    return TextTokenizer(json.dumps(definition)), [ids[token] for token in order] + control_ids


def _merges_of(token: str, ranks: dict[Merge, int]) -> list[Merge]:
    """The merges by which BPE builds the token. It does the same wherever the token arises."""
    pieces = list(token)
    merges = []
    while known := [(ranks[p], at) for at, p in enumerate(pairwise(pieces)) if p in ranks]:
        _, at = min(known)
        merges.append((pieces[at], pieces[at + 1]))
        pieces[at : at + 2] = ["".join(merges[-1])]
    return merges
