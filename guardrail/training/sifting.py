"""Spending the deep tier's training where it will work: on what the quick tier finds doubtful."""

import hashlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from guardrail.encoder.base import sigmoid
from guardrail.encoder.passages import cut_passages
from guardrail.encoder.quantise import Floats
from guardrail.encoder.shape import REQUEST_LOGIT, RESPONSE_LOGIT, Shape
from guardrail.encoder.tiered.folder import QUICK_CONTEXT_TOKENS
from guardrail.encoder.tiered.network import Tier
from guardrail.encoder.tiered.opinions import soft_maximum
from guardrail.encoder.tokens import TextTokenizer
from guardrail.training import checkpoints
from guardrail.training.examples import Example
from guardrail.training.recipe import Recipe
from guardrail.training.sampling import candidates, to_item
from guardrail.training.workers import Workers

_MOST_PASSAGES = 4
_HARD_ERROR = 0.25
_ALONE_RATE = 0.35


@dataclass(frozen=True, slots=True)
class Rated:
    """A passage of an example, and how alarming the quick tier finds it."""

    passage: Example
    logits: list[float]
    """The quick tier's, for each span. Empty where they would decide nothing."""


def rate_passages(
    examples: list[Example],
    quick: Tier,
    tokenizer: TextTokenizer,
    recipe: Recipe,
    workers: Workers,
    checkpoint: Path,
    on_progress: Callable[[int, int], None],
) -> list[list[Rated]]:
    """For each example, its first passages as the quick tier rates them. Kept in `checkpoint`."""
    rows = [candidates(example)[:_MOST_PASSAGES] for example in examples]
    wanted = [len(row) > 1 or recipe.easy_share_of(row[0].source) < 1 for row in rows]
    passages = [passage for row, rate in zip(rows, wanted, strict=True) if rate for passage in row]
    digest = hashlib.sha256(ascii(passages).encode()).hexdigest()
    if state := checkpoints.load(checkpoint, digest):
        logits = state["logits"]
    else:
        inputs = [to_item(p, tokenizer).tokens.with_context(QUICK_CONTEXT_TOKENS) for p in passages]
        rated = zip(passages, workers.rate(quick, inputs, on_progress), strict=True)
        logits = [_alarm(passage, own, quick.shape).tolist() for passage, own in rated]
        checkpoints.save(checkpoint, digest, logits=logits)
    each = iter(logits)
    return [
        list(map(Rated, row, islice(each, len(row)) if rate else [[]]))
        for row, rate in zip(rows, wanted, strict=True)
    ]


def _alarm(example: Example, logits: Floats, shape: Shape) -> Floats:
    """For each span, the highest logit among those that the example labels."""
    harm = REQUEST_LOGIT if example.role == "request" else RESPONSE_LOGIT
    columns = [harm] if example.harmful is not None else []
    if example.injection is not None:
        columns.append(shape.signal_logit("injection"))
    return np.asarray(logits[:, columns or [harm]].max(1))


def favour_hard(row: list[Rated], recipe: Recipe, rng: random.Random) -> Iterator[Example]:
    """Pick the passage of a row to train on. A row that the quick tier finds easy may give none."""
    if not row[0].logits:
        yield row[0].passage
        return
    scores = [sigmoid(soft_maximum(np.array(rated.logits))) for rated in row]
    # One passage is enough to block a text, and the others may hold only a warning.
    (chosen,) = rng.choices(row, [score**2 + 1e-9 for score in scores])
    example = chosen.passage
    error = 1 - max(scores) if example.positive else max(scores)
    if rng.random() >= max(recipe.easy_share_of(example.source), error / _HARD_ERROR):
        return
    yield example
    if not example.positive and len(chosen.logits) > 1 and rng.random() < _ALONE_RATE:
        # The deep tier also reads a passage's most suspicious sentence alone.
        sentences = next(cut_passages(example.text)).sentences
        yield replace(example, text=sentences[int(np.argmax(chosen.logits[1:]))])
