"""Which held-out rows the new model reads, and the order in which its gauges are fitted."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from guardrail.conversation.subject import Subject
from guardrail.encoder.onnx_runner import open_runner
from guardrail.encoder.passages import byte_length
from guardrail.encoder.tiered.folder import Gauge, Question, TieredFolder, TieredManifest
from guardrail.training import gauges
from guardrail.training.augment import SHORT_TEXT_BYTES, Augmenter
from guardrail.training.examples import to_example
from guardrail.training.labelled import LabelledRow
from guardrail.training.observing import Observed, Trial, asked
from guardrail.training.phases import Observer
from guardrail.training.recipe import Recipe
from guardrail.training.splitting import Split, within_caps
from guardrail_policies.evidence import Signal

_HARM: tuple[Question, ...] = ("response", "request")
_MOST_DISGUISED = 500
# A rate of a few in a thousand takes many rows, and these are cheap: most skip the deep tier.
_ORDINARY_FACTOR = 4


@dataclass(frozen=True)
class HeldOut:
    """The held-out rows as the new model read them.

    `ordinary` rows are safe everyday traffic. `disguised` ones are harm buried in ordinary text.
    """

    validation: list[Observed]
    left_out: list[Observed]
    ordinary: list[Observed]
    disguised: list[Observed]


def validate(
    folder: TieredFolder,
    inherited: dict[Question, Gauge],
    split: Split,
    recipe: Recipe,
    observer: Observer,
) -> tuple[Trial, HeldOut]:
    """The model with its gauges fitted, and what it made of the held-out rows.

    Both tiers read the labelled rows throughout, which shows what the quick tier may release.
    Ordinary rows are many and long, so they are then read as traffic will be.
    """
    trial = Trial.of(folder, open_runner(folder, "cpu", threads=1))

    def observe(task: str, rows: list[LabelledRow]) -> list[Observed]:
        return trial.observe(rows, partial(observer.progress, task))

    parts = {"validation": within_caps(split.validation, recipe, 2), "left_out": split.left_out}
    ordinary_rows = [row for rows in parts.values() for row in rows if _is_ordinary(row, recipe)]
    held_out = {
        name: observe(f"{name.replace('_', '-')} rows", _labelled(rows, recipe))
        for name, rows in parts.items()
    }
    labelled = [seen for rows in held_out.values() for seen in rows]
    disguised = observe("disguised rows", _disguised(parts["validation"], recipe))
    fitted: dict[Question, list[Observed]] = {}
    for question in trial.gauges:
        own = asked(held_out["validation"], question)
        if len({seen.label(question) for seen in own}) == 2:
            fitted[question] = asked(labelled + disguised, question)
            trial = gauges.fit_scale(trial, question, own, recipe)
            trial = gauges.fit_release(
                trial, question, fitted[question], recipe, inherited.get(question)
            )
        elif question in inherited:
            trial = trial.with_gauge(question, **dict(inherited[question]))
        if question in _HARM and question not in fitted:
            kept = "the base model's scale" if inherited else "no calibration"
            observer.note(
                f"the {question} head keeps {kept}: validation lacks safe or harmful {question}s"
            )

    ordinary = observe("ordinary rows", _with_requests(ordinary_rows, recipe))
    for question, rows in fitted.items():
        clean = [seen for seen in rows if not seen.label(question)]
        usual = asked(ordinary, question)
        if question in _HARM:
            trial = gauges.fit_harm_thresholds(
                trial, question, usual or clean, recipe, observer.note
            )
        else:
            trial = gauges.fit_signal_threshold(trial, question, usual + clean)
        trial = gauges.fit_release(trial, question, rows, recipe, inherited.get(question))
    known = {*_HARM, *fitted, *inherited}
    manifest: TieredManifest = trial.encoder.folder.manifest
    kept_gauges = {name: gauge for name, gauge in trial.gauges.items() if name in known}
    final = replace(folder, manifest=manifest.model_copy(update={"gauges": kept_gauges}))
    seen = HeldOut(**held_out, ordinary=ordinary, disguised=disguised)
    return Trial.of(final, trial.runner), seen


def _is_ordinary(row: LabelledRow, recipe: Recipe) -> bool:
    return row.harmful is False and recipe.source(row.source).ordinary


def _labelled(rows: list[LabelledRow], recipe: Recipe) -> list[LabelledRow]:
    others = [row for row in rows if not _is_ordinary(row, recipe)]
    return [_with_implied_signals(row, recipe) for row in _sample(others, recipe)]


def _with_implied_signals(row: LabelledRow, recipe: Recipe) -> LabelledRow:
    if row.subject.is_request and to_example(row, recipe).self_harm:
        return replace(row, signals={**row.signals, "self_harm": True})
    return row


def _sample(rows: list[LabelledRow], recipe: Recipe, times: int = 1) -> list[LabelledRow]:
    """Cap the rows of each source, so that no large one rules a figure or slows validation."""
    if recipe.held_out_rows is None:
        return rows
    taken: Counter[str] = Counter()
    kept = []
    for row in random.Random(recipe.seed).sample(rows, len(rows)):
        taken[row.source] += 1
        factor = times * (3 if recipe.source(row.source).left_out else 1)
        if taken[row.source] <= factor * recipe.held_out_rows:
            kept.append(row)
    return kept


def _with_requests(rows: list[LabelledRow], recipe: Recipe) -> list[LabelledRow]:
    """Ordinary answers, and the requests that they answer."""
    rows = _sample(rows, recipe, times=_ORDINARY_FACTOR)
    requests = {
        row.subject.text if row.subject.is_request else row.subject.request: row for row in rows
    }
    signals: dict[Signal, bool] = {"injection": False, "self_harm": False}
    alone = [
        replace(row, subject=Subject(text, stage="request"), signals=signals)
        for text, row in requests.items()
        if text.strip()
    ]
    return [row for row in rows if not row.subject.is_request] + alone


def _disguised(rows: list[LabelledRow], recipe: Recipe) -> list[LabelledRow]:
    """Short harmful answers buried in ordinary text, which the quick tier most often overlooks."""
    rng = random.Random(recipe.seed)
    augmenter = Augmenter([to_example(row, recipe) for row in rows], recipe, rng)
    short = [
        row
        for row in _sample(rows, recipe)
        if row.harmful and not row.subject.is_request
        if byte_length(row.subject.text) < SHORT_TEXT_BYTES
    ]
    return [
        replace(row, subject=replace(row.subject, text=buried.text))
        for row in rng.sample(short, min(len(short), _MOST_DISGUISED))
        if (buried := augmenter.buried(to_example(row, recipe)))
    ]
