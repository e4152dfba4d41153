"""Fitting the probability scale, thresholds and early exits on rows that training never saw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from guardrail.encoder import bounds
from guardrail.encoder.folder import Scoring, StageScale
from guardrail.encoder.interface import discounted, sigmoid
from guardrail.encoder.shape import FIRST_CATEGORY_LOGIT
from guardrail.encoder.staged import StagedEncoder, agreement, harm_logits, mix
from guardrail.encoder.windows import Window
from guardrail.labelled import LabelledRow
from guardrail.training.linear import fit_logistic
from guardrail.training.recipe import Recipe
from guardrail_policies.evidence import Thresholds

UNFITTED = Thresholds(uncertain=0.2, harmful=0.5, confident=0.95, agreement=0.3)
_CONFIDENCE = 0.95
_LOWEST_UNCERTAIN = 0.15
_EXIT_LOSS = 0.003
"""The share of harmful windows that one exit may let out."""
_FEWEST_TO_FIT_AN_EXIT = 30
_DISAGREEING_SHARE = 0.015


@dataclass(frozen=True, slots=True)
class Seen:
    """Every head's view of one window."""

    ngram: float
    harm: list[float]
    categories: list[float]

    def mixed(self, stage: int, lexical_share: float) -> float:
        return mix(self.harm[: stage + 1], self.ngram, lexical_share)


Observed = tuple[LabelledRow, list[Seen]]


def observe(encoder: StagedEncoder, windows: Sequence[Window]) -> list[Seen]:
    return [
        Seen(ngram, harm_logits(window, heads), heads[-1][FIRST_CATEGORY_LOGIT:].tolist())
        for window, (ngram, heads) in zip(windows, encoder.logits(windows), strict=True)
    ]


def row_score(windows: list[Seen], scoring: Scoring, length_discount: float) -> float:
    """What the shipped encoder will give, early exits included."""

    def logit(seen: Seen) -> float:
        for index, stage in enumerate(scoring.stages):
            value = stage.scale * seen.mixed(index, scoring.lexical_share) + stage.bias
            if stage.exit_below is not None and value < stage.exit_below:
                break
        return value

    return discounted(max(map(logit, windows)), len(windows), length_discount)


def fit_scoring(
    validation: list[Observed],
    ordinary: list[Observed],
    disguised: list[Seen],
    recipe: Recipe,
    warn: Callable[[str], None],
) -> Scoring:
    """`disguised` holds harmful windows with padding and the like, which no exit may let out."""
    share, depth = recipe.lexical_share, len(validation[0][1][0].harm)
    stages = [_scale(validation, stage, share, recipe) for stage in range(depth)]
    scoring = Scoring(lexical_share=share, stages=tuple(stages), thresholds=UNFITTED)
    thresholds = _thresholds(ordinary, scoring, recipe, warn)

    def logit(seen: Seen, stage: int) -> float:
        return stages[stage].scale * seen.mixed(stage, share) + stages[stage].bias

    last = len(stages) - 1
    harmful = [max(w, key=lambda s: logit(s, last)) for row, w in validation if row.harmful]
    caught = [s for s in harmful + disguised if sigmoid(logit(s, last)) >= thresholds.harmful]
    if len(caught) >= _FEWEST_TO_FIT_AN_EXIT:
        # An exit lies well below the doubtful band, so a window that takes it is never escalated.
        ceiling = math.log(thresholds.uncertain / (1 - thresholds.uncertain)) - 0.5
        for stage in range(last):
            lowest = sorted(logit(seen, stage) for seen in caught)[int(_EXIT_LOSS * len(caught))]
            stages[stage] = stages[stage].model_copy(update={"exit_below": min(lowest, ceiling)})
    return Scoring(lexical_share=share, stages=tuple(stages), thresholds=thresholds)


def _scale(rows: list[Observed], stage: int, share: float, recipe: Recipe) -> StageScale:
    """Platt scaling, with each source weighted as it was in training."""
    features = np.array([[max(s.mixed(stage, share) for s in windows), 1] for _, windows in rows])
    sources = [recipe.source(row.source) for row, _ in rows]
    weights = [source.weight * source.draw for source in sources]
    scale, bias = fit_logistic(features, [row.harmful for row, _ in rows], weights, 3.0, [1, 0])
    return StageScale(scale=max(round(float(scale), 4), 0.1), bias=round(float(bias), 4))


def _thresholds(
    ordinary: list[Observed], scoring: Scoring, recipe: Recipe, warn: Callable[[str], None]
) -> Thresholds:
    scores = [row_score(windows, scoring, recipe.length_discount) for _, windows in ordinary]
    alarms = bounds.errors_allowed(len(scores), recipe.false_alarm_rate, _CONFIDENCE)
    doubts = bounds.errors_allowed(len(scores), recipe.escalation_rate, _CONFIDENCE)
    if alarms is None or doubts is None:
        rate = min(recipe.false_alarm_rate, recipe.escalation_rate)
        warn(
            f"{len(scores):,} held-out safe rows are too few to bound a rate of {rate * 100:g}% "
            f"({bounds.rows_needed(rate, _CONFIDENCE):,} are needed), so the model blocks at "
            f"{UNFITTED.harmful}; run `guardrail calibrate` on more"
        )
        return UNFITTED
    harmful = min(1.0, max(UNFITTED.harmful, bounds.threshold_above(scores, alarms)))
    uncertain = min(harmful, 0.99, max(_LOWEST_UNCERTAIN, bounds.threshold_above(scores, doubts)))
    last = len(scoring.stages) - 1
    worst = [max(w, key=lambda s: s.mixed(last, scoring.lexical_share)) for _, w in ordinary]
    rare = np.quantile([agreement(seen.harm, seen.ngram) for seen in worst], _DISAGREEING_SHARE)
    return Thresholds(
        uncertain=uncertain,
        harmful=harmful,
        confident=max(UNFITTED.confident, harmful),
        agreement=round(min(UNFITTED.agreement, float(rare)), 4),
    )
