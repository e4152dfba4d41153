"""The order in which the two tiers learn."""

import math
import random
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from guardrail.encoder.quantise import Floats
from guardrail.encoder.tiered.folder import DEEP_CONTEXT_TOKENS, QUICK_CONTEXT_TOKENS
from guardrail.encoder.tiered.network import Tier
from guardrail.encoder.tokens import TextTokenizer
from guardrail.training.augment import Augmenter
from guardrail.training.examples import Example
from guardrail.training.loop import Rates, fit
from guardrail.training.recipe import Recipe
from guardrail.training.sampling import (
    Item,
    Step,
    any_passage,
    drawn_rows,
    into_steps,
    to_items,
    with_context,
)
from guardrail.training.sifting import favour_hard, rate_passages
from guardrail.training.workers import Workers

# Until this share of its steps is done, the deep tier knows too little to teach.
_UNFIT_TO_TEACH = 0.2


class Observer(Protocol):
    """Hears how a training run is going."""

    def progress(self, task: str, done: int, total: int) -> None:
        """`done` of the task's `total` steps are finished."""

    def note(self, message: str) -> None:
        """A message for the person who runs the training."""


@dataclass(frozen=True)
class Phases:
    """Trains both tiers, in three phases.

    Each phase has a seed and a checkpoint of its own, which is what makes resuming exact.
    """

    examples: list[Example]
    recipe: Recipe
    tokenizer: TextTokenizer
    workers: Workers
    folder: Path
    observer: Observer

    def run(self, quick: Tier, deep: Tier) -> None:
        """Train the quick tier, then the deep one, then teach the quick one from the deep."""
        self.start_quick(quick)
        self.distil(quick, self.train_deep(quick, deep))

    def start_quick(self, quick: Tier) -> None:
        """The quick tier learns from the labels alone."""
        rng = self._rng("quick")
        drawn = self._draw(rng)
        share = self.recipe.quick.first_share
        rows = [any_passage(example, rng) for example in drawn if rng.random() < share]
        self._fit_quick("quick tier", quick, self._items(rows, rng), rng)

    def train_deep(self, quick: Tier, deep: Tier) -> list[Item]:
        """Train the deep tier on the passages that the quick one picks.

        Returns those passages with the deep tier's logits, for the quick tier to learn from.
        """
        recipe = self.recipe
        rng = self._rng("deep")
        drawn = self._draw(rng)
        distinct = list(dict.fromkeys(drawn))
        progress = partial(self.observer.progress, "sifting")
        checkpoint = self.folder / "sifting.pt"
        rated = rate_passages(
            distinct, quick, self.tokenizer, recipe, self.workers, checkpoint, progress
        )
        passages = dict(zip(distinct, rated, strict=True))
        rows = [row for example in drawn for row in favour_hard(passages[example], recipe, rng)]
        steps = into_steps(with_context(self._items(rows, rng), DEEP_CONTEXT_TOKENS), recipe, rng)
        steps = steps[: math.ceil(len(steps) * recipe.deep_share)]
        rates = Rates(
            recipe.learning_rate,
            recipe.layer_decay,
            recipe.head_learning_rate,
            recipe.frozen_layers,
        )
        logits = self._fit("deep tier", deep, steps, rates)
        batches = [batch for step in steps for batch in step]
        taught = list(zip(batches, logits, strict=True))[int(len(batches) * _UNFIT_TO_TEACH) :]
        return [
            replace(item, teacher=own[: item.tokens.span_count])
            for batch, of_batch in taught
            for item, own in zip(batch, of_batch, strict=True)
        ]

    def distil(self, quick: Tier, taught: list[Item]) -> None:
        """Train the quick tier on the deep one's logits, and on the easy rows sifted out."""
        rng = self._rng("distil")
        sifted = [e for e in self._draw(rng) if self.recipe.easy_share_of(e.source) < 1]
        easy = self._items([any_passage(example, rng) for example in sifted], rng)
        self._fit_quick("distilling", quick, taught + easy, rng)

    def _rng(self, phase: str) -> random.Random:
        return random.Random(f"{self.recipe.seed}:{phase}")

    def _draw(self, rng: random.Random) -> list[Example]:
        epochs = range(self.recipe.epochs)
        return [row for _ in epochs for row in drawn_rows(self.examples, self.recipe, rng)]

    def _items(self, rows: list[Example], rng: random.Random) -> list[Item]:
        return to_items(rows, Augmenter(self.examples, self.recipe, rng), self.tokenizer)

    def _fit_quick(self, task: str, quick: Tier, items: list[Item], rng: random.Random) -> None:
        recipe = self.recipe
        factor = self.recipe.quick.speed_up
        steps = into_steps(with_context(items, QUICK_CONTEXT_TOKENS), recipe, rng)
        rates = Rates(recipe.learning_rate * factor, 1.0, recipe.head_learning_rate * factor**0.5)
        self._fit(task, quick, steps, rates)

    def _fit(self, task: str, tier: Tier, steps: list[Step], rates: Rates) -> list[Floats]:
        checkpoint = self.folder / f"{task.replace(' ', '-')}.pt"
        if checkpoint.exists():
            self.observer.note(f"resuming from {checkpoint}")
        progress = partial(self.observer.progress, task)
        return fit(tier, steps, rates, self.workers, checkpoint, progress) if steps else []
