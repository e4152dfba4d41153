"""Which rows are trained on, and which are held out."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from guardrail.training.labelled import LabelledRow
from guardrail.training.recipe import Recipe


@dataclass(frozen=True)
class Split:
    """The rows to train on, those to validate on, and those of sources that are left out."""

    train: list[LabelledRow]
    validation: list[LabelledRow]
    left_out: list[LabelledRow]


def split_rows(rows: Iterable[LabelledRow], recipe: Recipe) -> Split:
    """Divide the rows between training, validation and the sources left out.

    No request group appears in two parts, whichever files its rows came from.
    """
    rows = list(rows)
    split = Split([], [], [row for row in rows if recipe.source(row.source).left_out])
    left_out_groups = {row.group for row in split.left_out}
    for row in rows:
        if row.group not in left_out_groups and recipe.source(row.source).draw:
            held = _uniform(f"{recipe.seed}:{row.group}") < recipe.validation_share
            (split.validation if held else split.train).append(row)
    return split


def _uniform(key: str) -> float:
    """A number from 0 to 1 that depends on `key` alone."""
    return int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:8], "big") / 2**64


def within_caps(rows: list[LabelledRow], recipe: Recipe, times: int) -> list[LabelledRow]:
    """A sample with at most `times` its source's `group_cap` rows of each group and label.

    So a much-repeated request does not rule a figure.
    """
    taken: Counter[tuple[str, str, bool | None]] = Counter()
    kept = []
    for row in random.Random(recipe.seed).sample(rows, len(rows)):
        cap = recipe.source(row.source).group_cap
        key = (row.source, row.group, row.harmful)
        taken[key] += 1
        if cap is None or taken[key] <= cap * times:
            kept.append(row)
    return kept
