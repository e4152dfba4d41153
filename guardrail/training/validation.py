"""Scoring held-out rows with the files just written, so that quantisation is accounted for."""

import random
from functools import partial
from typing import Protocol

from guardrail.encoder.folder import Manifest, ModelFolder
from guardrail.encoder.onnx_runner import open_runner
from guardrail.encoder.opinions import Opinions
from guardrail.encoder.staged import StagedEncoder
from guardrail.encoder.subject import Subject
from guardrail.labelled import LabelledRow
from guardrail.training.augment import Augmenter
from guardrail.training.examples import Split, to_examples, within_caps
from guardrail.training.parallel import map_on_every_core
from guardrail.training.recipe import Recipe
from guardrail.training.sampling import draw_epoch, first_window
from guardrail.training.scoring import Observed, fit_scoring

_MOST_DISGUISED = 500


class Observer(Protocol):
    def progress(self, task: str, done: int, total: int) -> None: ...

    def note(self, message: str) -> None: ...


def validate(
    folder: ModelFolder, base: Manifest | None, split: Split, recipe: Recipe, observer: Observer
) -> tuple[Manifest, dict[str, list[Observed]]]:
    """The manifest with its scoring fitted, and what the model made of each held-out row."""
    encoder = StagedEncoder(folder, open_runner(folder, "cpu", threads=1))

    def observe_row(row: LabelledRow) -> Observed:
        return row, encoder.opinions([window for window, _ in encoder.cut(row.subject)])

    def observe_rows(task: str, rows: list[LabelledRow]) -> list[Observed]:
        return map_on_every_core(observe_row, rows, partial(observer.progress, task))

    validation = within_caps(split.validation, recipe, 2)
    held_out = {
        "validation": observe_rows("validation rows", validation),
        "left_out": observe_rows("left-out rows", split.left_out),
    }
    safe = [seen for part in held_out.values() for seen in part if not seen[0].harmful]
    ordinary = [seen for seen in safe if recipe.source(seen[0].source).ordinary]
    requests = dict.fromkeys(row.subject.request for row, _ in ordinary if row.subject.request)
    asked = [LabelledRow(Subject(text, is_request=True), False, "") for text in requests]
    ordinary = (ordinary or safe) + observe_rows("ordinary requests", asked)

    fitted = {}
    for target, is_request in (("response", False), ("request", True)):
        own = [seen for seen in held_out["validation"] if seen[0].subject.is_request == is_request]
        if len({row.harmful for row, _ in own}) < 2:
            kept = "the base model's scale" if base else "no calibration"
            observer.note(
                f"the {target} head keeps {kept}: validation lacks safe or harmful {target}s"
            )
            fitted[target] = getattr(base or folder.manifest, target)
            continue
        usual = [seen for seen in ordinary if seen[0].subject.is_request == is_request]
        disguised = [] if is_request else _disguised(encoder, validation, recipe, observer)
        unscaled = getattr(folder.manifest, target)
        fitted[target] = fit_scoring(unscaled, own, usual, disguised, recipe, observer.note)
    return folder.manifest.model_copy(update=fitted), held_out


def _disguised(
    encoder: StagedEncoder, rows: list[LabelledRow], recipe: Recipe, observer: Observer
) -> list[Opinions]:
    tokenizer, layout = encoder.folder.tokenizer, encoder.folder.manifest.layout
    heavy = recipe.model_copy(update={"augment": 2})
    examples = to_examples(rows, recipe, tokenizer)
    drawn = draw_epoch(examples, heavy, tokenizer, layout, 0)
    altered = [window for window, example in drawn if example.harmful and window.has_response]
    # One sentence in a window of benign text is what a shallow head most often overlooks.
    augmenter = Augmenter(examples, recipe, tokenizer, layout, random.Random(recipe.seed))
    buried = [first_window(example, layout) for example in augmenter.buried_sentences(examples)]
    return map_on_every_core(
        lambda window: encoder.opinions([window])[0],
        altered[:_MOST_DISGUISED] + buried[:_MOST_DISGUISED],
        partial(observer.progress, "disguised rows"),
    )
