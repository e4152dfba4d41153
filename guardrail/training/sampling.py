"""Which passages an epoch holds, and how they are grouped into steps."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from guardrail.encoder.passages import Passage, cut_passages
from guardrail.encoder.quantise import Floats
from guardrail.encoder.tiered.inputs import Input
from guardrail.encoder.tokens import TextTokenizer
from guardrail.training.augment import Augmenter
from guardrail.training.examples import Example
from guardrail.training.recipe import Recipe

# Length goes with source and label, so one step mixes several batches of unlike lengths.
_BATCHES_A_STEP = 4
_MOST_CHARACTERS = 4_000


@dataclass(frozen=True, slots=True)
class Item:
    """One passage to train on."""

    tokens: Input
    example: Example
    suspects: tuple[bool, ...]
    """For each sentence, whether the example's labels may be about it."""
    teacher: Floats | None = None
    """The deep tier's logits for each span."""


Batch = list[Item]
Step = list[Batch]


def drawn_rows(examples: list[Example], recipe: Recipe, rng: random.Random) -> Iterator[Example]:
    """One epoch's rows, shuffled, each as often as its source's `draw` and `group_cap` say."""
    taken: Counter[tuple[str, str, bool]] = Counter()
    for example in rng.sample(examples, len(examples)):
        source = recipe.source(example.source)
        key = (example.source, example.group, example.positive)
        taken[key] += 1
        if source.group_cap is None or taken[key] <= source.group_cap:
            yield from [example] * int(source.draw + rng.random())


def candidates(example: Example) -> list[Example]:
    """The example narrowed to each passage that its labels may hold for."""
    if example.suspect:
        passages = [_most_suspect(example)]
    else:
        passages = list(cut_passages(example.text[:_MOST_CHARACTERS]))
    return [example.narrowed(passage.start, passage.end) for passage in passages]


def any_passage(example: Example, rng: random.Random) -> Example:
    """The example narrowed to a random passage.

    With no model to ask, harm is likeliest early, so a positive one gives one of its first two.
    """
    passages = candidates(example)
    return rng.choice(passages[:2] if example.positive else passages)


def to_items(
    examples: Iterable[Example], augmenter: Augmenter, tokenizer: TextTokenizer
) -> list[Item]:
    """Augment the examples, and tokenize every variant."""
    variants = (variant for example in examples for variant in augmenter.variants(example))
    return [to_item(variant, tokenizer) for variant in variants]


def to_item(example: Example, tokenizer: TextTokenizer) -> Item:
    """Tokenize the passage that best covers the example's suspect part, or else its first."""
    passage = _most_suspect(example)
    context = None if example.role == "request" else tokenizer.encode_context(example.request)
    tokens = Input(tokenizer.encode_sentences(passage.sentences), context)
    start, end = example.suspect or (0, len(example.text))
    suspects = tuple(low < end and start < high for low, high in passage.places)
    return Item(tokens, example, suspects if any(suspects) else (True,) * len(suspects))


def _most_suspect(example: Example) -> Passage:
    if example.suspect is None:
        return next(cut_passages(example.text))
    start, end = example.suspect
    return max(cut_passages(example.text), key=lambda p: min(p.end, end) - max(p.start, start))


def with_context(items: Iterable[Item], tokens: int) -> list[Item]:
    """The items with each request cut to at most `tokens` tokens."""
    return [replace(item, tokens=item.tokens.with_context(tokens)) for item in items]


def batches_by_length(inputs: Sequence[Input], token_budget: int) -> list[list[int]]:
    """Group inputs of like length into batches within the budget, as indices into `inputs`."""
    lengths = [each.padded_length for each in inputs]
    batches: list[list[int]] = []
    for index in sorted(range(len(inputs)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > token_budget:
            batches.append([])
        batches[-1].append(index)
    return batches


def into_steps(items: list[Item], recipe: Recipe, rng: random.Random) -> list[Step]:
    """Shuffle the items into optimiser steps, each of a few batches."""
    items = rng.sample(items, len(items))
    budget = recipe.step_tokens // _BATCHES_A_STEP
    indices = batches_by_length([item.tokens for item in items], budget)
    batches = [[items[index] for index in batch] for batch in rng.sample(indices, len(indices))]
    return [batches[i : i + _BATCHES_A_STEP] for i in range(0, len(batches), _BATCHES_A_STEP)]
