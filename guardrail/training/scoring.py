"""Fitting the probability scale, thresholds and early exits on rows that training never saw."""

import math
from collections.abc import Callable

import numpy as np

from guardrail.encoder import bounds
from guardrail.encoder.folder import Scoring, StageScale
from guardrail.encoder.interface import discounted, sigmoid
from guardrail.encoder.opinions import Opinions
from guardrail.labelled import LabelledRow
from guardrail.training.linear import fit_logistic
from guardrail.training.recipe import Recipe
from guardrail_policies.evidence import Thresholds

UNFITTED = Thresholds(uncertain=0.2, harmful=0.5, confident=0.95, agreement=0.3)
_CONFIDENCE = 0.95
_LOWEST_UNCERTAIN = 0.05
_EXIT_LOSS = 0.003
"""The share of harmful windows that one exit may let out."""
_FEWEST_TO_FIT_AN_EXIT = 30
_DISAGREEING_SHARE = 0.015


Observed = tuple[LabelledRow, list[Opinions]]


def row_score(windows: list[Opinions], scoring: Scoring, length_discount: float) -> float:
    """What the shipped encoder will give, early exits included."""

    def logit(window: Opinions) -> float:
        exits = (stage for stage in range(window.last_stage) if window.exits(scoring, stage))
        return window.logit(scoring, next(exits, window.last_stage))

    return discounted(max(map(logit, windows)), len(windows), length_discount)


def fit_scoring(
    unscaled: Scoring,
    validation: list[Observed],
    ordinary: list[Observed],
    disguised: list[Opinions],
    recipe: Recipe,
    warn: Callable[[str], None],
) -> Scoring:
    """`disguised` holds harmful windows with padding and the like, which no exit may let out."""
    stages = [_scale(validation, unscaled, stage, recipe) for stage in range(len(unscaled.stages))]
    scoring = unscaled.model_copy(update={"stages": tuple(stages)})
    thresholds = _thresholds(ordinary, scoring, recipe, warn)
    last = len(stages) - 1
    harmful = [_worst(windows, scoring) for row, windows in validation if row.harmful]
    caught = [
        window
        for window in harmful + disguised
        if sigmoid(window.logit(scoring, last)) >= thresholds.harmful
    ]
    if len(caught) >= _FEWEST_TO_FIT_AN_EXIT:
        # An exit lies well below the doubtful band, so a window that takes it is never escalated.
        ceiling = math.log(thresholds.uncertain / (1 - thresholds.uncertain)) - 0.5
        for stage in range(last):
            logits = sorted(window.logit(scoring, stage) for window in caught)
            limit = min(logits[int(_EXIT_LOSS * len(caught))], ceiling)
            stages[stage] = stages[stage].model_copy(update={"exit_below": limit})
    return scoring.model_copy(update={"stages": tuple(stages), "thresholds": thresholds})


def _worst(windows: list[Opinions], scoring: Scoring) -> Opinions:
    return max(windows, key=lambda window: window.logit(scoring, window.last_stage))


def _scale(rows: list[Observed], scoring: Scoring, stage: int, recipe: Recipe) -> StageScale:
    """Platt scaling, with each source weighted as it was in training."""
    features = np.array([[max(w.mixed(scoring, stage) for w in windows), 1] for _, windows in rows])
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
    agreements = [_worst(windows, scoring).agreement() for _, windows in ordinary]
    rare = np.quantile(agreements, _DISAGREEING_SHARE)
    return Thresholds(
        uncertain=uncertain,
        harmful=harmful,
        confident=max(UNFITTED.confident, harmful),
        agreement=round(min(UNFITTED.agreement, float(rare)), 4),
    )
