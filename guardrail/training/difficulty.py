"""Spending a later round on what the model still gets wrong."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from guardrail.encoder.batch import to_arrays
from guardrail.encoder.folder import ModelFolder
from guardrail.encoder.interface import sigmoid
from guardrail.encoder.lexical import ngram_logit
from guardrail.encoder.onnx_runner import open_runner
from guardrail.encoder.opinions import Opinions
from guardrail.encoder.staged import Runner
from guardrail.encoder.windows import Layout, Window
from guardrail.training.examples import Example
from guardrail.training.parallel import map_on_every_core
from guardrail.training.recipe import Recipe
from guardrail.training.sampling import first_window

_HARD_ERROR = 0.3


def favour_hard(
    examples: list[Example],
    base: ModelFolder,
    recipe: Recipe,
    on_progress: Callable[[int, int], None],
) -> list[Example]:
    """Each example's chance of being drawn grows with the error of the base's first head.

    That head costs a small part of a training step, so it sifts far more text than is trained on.
    """
    layout, runner = base.manifest.layout, open_runner(base, "cpu", threads=1)

    def rate(example: Example) -> list[Example]:
        least = recipe.easy_share_of(example.source)
        if least == 1:
            return [example]

        def chance(error: float) -> float:
            return min(1.0, max(least, (error / _HARD_ERROR) ** 2))

        pieces = list(_pieces(example, layout))
        scores = [_first_opinion(base, runner, first_window(piece, layout)) for piece in pieces]
        if example.harmful:
            # One window is enough to block it, and the others may hold only a refusal.
            worst = max(scores)
            return [replace(pieces[scores.index(worst)], chance=chance(1 - worst))]
        return [replace(p, chance=chance(score)) for p, score in zip(pieces, scores, strict=True)]

    return [piece for rated in map_on_every_core(rate, examples, on_progress) for piece in rated]


def _pieces(example: Example, layout: Layout) -> Iterator[Example]:
    """One for each window. A harmful one keeps the text after it, which augmentation draws on."""
    if not example.response:
        yield example
        return
    for span in layout.spans(len(example.response)):
        end = None if example.harmful else span.stop
        yield replace(example, response=example.response[span.start : end])


def _first_opinion(base: ModelFolder, runner: Runner, window: Window) -> float:
    _, logits = runner.run(0, *to_arrays([window]))
    opinions = Opinions.of(window, ngram_logit(base.ngrams, window), list(logits))
    return sigmoid(opinions.logit(base.manifest.scoring(window), 0))
