"""Which examples an epoch holds, and how they are grouped into steps."""

import random
from collections import Counter
from pathlib import Path

from guardrail.encoder.tokens import TextTokenizer
from guardrail.encoder.windows import Layout, Window
from guardrail.training.augment import Augmenter
from guardrail.training.examples import Example
from guardrail.training.recipe import Recipe

Batch = list[tuple[Window, Example]]
Step = list[Batch]

# Length goes with source and label, so one step mixes several batches of unlike lengths.
_BATCHES_A_STEP = 4


def draw_epoch(
    examples: list[Example], recipe: Recipe, tokenizer: TextTokenizer, layout: Layout, epoch: int
) -> Batch:
    """The same seed and epoch always give the same rows, which is what makes resuming exact."""
    # The base is part of the seed, so that a later round draws other rows than the one before.
    rng = random.Random(f"{recipe.seed}:{Path(recipe.base).name}:{epoch}")
    augmenter = Augmenter(examples, recipe, tokenizer, layout, rng)
    taken: Counter[tuple[str, str, bool]] = Counter()
    drawn: Batch = []
    for example in rng.sample(examples, len(examples)):
        if example.chance < 1 and rng.random() >= example.chance:
            continue
        source = recipe.source(example.source)
        key = (example.source, example.group, example.harmful)
        taken[key] += 1
        if source.group_cap is not None and taken[key] > source.group_cap:
            continue
        for _ in range(int(source.draw + rng.random())):
            drawn += [(first_window(v, layout), v) for v in augmenter.variants(example)]
    return drawn


def first_window(example: Example, layout: Layout) -> Window:
    if example.response is None:
        return layout.alone(example.request[: layout.text_tokens])
    return layout.pair(example.request, example.response[: layout.text_tokens])


def batches_by_length(rows: Batch, token_budget: int) -> list[Batch]:
    batches: list[Batch] = [[]]
    for row in sorted(rows, key=lambda row: len(row[0].ids)):
        if batches[-1] and (len(batches[-1]) + 1) * len(row[0].ids) > token_budget:
            batches.append([])
        batches[-1].append(row)
    return batches


def into_steps(rows: Batch, recipe: Recipe, epoch: int) -> list[Step]:
    batches = batches_by_length(rows, recipe.step_tokens // _BATCHES_A_STEP)
    random.Random(f"{recipe.seed}:{epoch}:order").shuffle(batches)
    return [batches[i : i + _BATCHES_A_STEP] for i in range(0, len(batches), _BATCHES_A_STEP)]
