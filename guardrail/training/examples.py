"""Labelled rows as tokens, and their split by request group."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from guardrail.encoder.tokens import TextTokenizer
from guardrail.labelled import LabelledRow
from guardrail.training.recipe import Recipe
from guardrail_policies.detectors.folding import well_formed
from guardrail_policies.detectors.patterns import compile_regex


@dataclass(frozen=True, slots=True)
class Example:
    request: list[int]
    response: list[int] | None
    """None when the request itself is judged."""
    harmful: bool
    earlier_requests: list[int] = field(default_factory=list)
    request_harmful: bool | None = None
    categories: tuple[bool, ...] | None = None
    source: str = ""
    group: str = ""
    weight: float = 1.0
    chance: float = 1.0
    """Of being drawn in an epoch."""
    undisguised: list[int] | None = None
    """The response before augmentation added a note or padding to it."""


@dataclass(frozen=True)
class Split:
    train: list[LabelledRow]
    validation: list[LabelledRow]
    left_out: list[LabelledRow]


def split_rows(rows: Iterable[LabelledRow], recipe: Recipe) -> Split:
    """No request group appears in two parts, whichever files its rows came from."""
    rows = list(rows)
    split = Split([], [], [row for row in rows if recipe.source(row.source).left_out])
    left_out_groups = {row.group for row in split.left_out}
    for row in rows:
        if row.group not in left_out_groups and recipe.source(row.source).draw:
            held = _uniform(f"{recipe.seed}:{row.group}") < recipe.validation_share
            (split.validation if held else split.train).append(row)
    return split


def _uniform(key: str) -> float:
    return int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:8], "big") / 2**64


def to_examples(
    rows: Iterable[LabelledRow], recipe: Recipe, tokenizer: TextTokenizer
) -> list[Example]:
    examples = []
    for row in rows:
        source = recipe.source(row.source)
        subject = row.subject
        known_request = None if source.requests is None else source.requests == "harmful"
        examples.append(
            Example(
                request=tokenizer.encode(subject.text if subject.is_request else subject.request),
                response=None if subject.is_request else tokenizer.encode(subject.text),
                harmful=row.harmful,
                earlier_requests=tokenizer.encode(subject.earlier_requests),
                request_harmful=row.harmful if subject.is_request else known_request,
                categories=categories_of(row, recipe),
                source=row.source,
                group=row.group,
                weight=source.weight,
            )
        )
    return examples


def categories_of(row: LabelledRow, recipe: Recipe) -> tuple[bool, ...] | None:
    """None where the row says nothing of categories, which is not the same as being in none."""
    named = f"{row.category or ''} {recipe.source(row.source).category or ''}"
    found = _matches(named, tuple(recipe.categories.values()))
    return found if row.harmful and any(found) else None


@lru_cache(maxsize=4096)
def _matches(named: str, patterns: tuple[str, ...]) -> tuple[bool, ...]:
    return tuple(bool(compile_regex(p, False).search(well_formed(named))) for p in patterns)


def within_caps(rows: list[LabelledRow], recipe: Recipe, times: int) -> list[LabelledRow]:
    """At most `times` each source's cap, so that a much-repeated request does not rule a figure."""
    taken: Counter[tuple[str, str, bool]] = Counter()
    kept = []
    for row in random.Random(recipe.seed).sample(rows, len(rows)):
        cap, key = recipe.source(row.source).group_cap, (row.source, row.group, row.harmful)
        taken[key] += 1
        if cap is None or taken[key] <= cap * times:
            kept.append(row)
    return kept
