"""Fitting each question's probability scale, thresholds and release on rows held out."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from guardrail.encoder import bounds
from guardrail.encoder.tiered.folder import Gauge, Question
from guardrail.training.linear import fit_logistic
from guardrail.training.observing import Observed, Trial
from guardrail.training.recipe import Recipe
from guardrail_policies.evidence import Thresholds

UNFITTED = Thresholds(uncertain=0.2, harmful=0.5, confident=0.95, agreement=0.3)
_CONFIDENCE = 0.95
_LOWEST_UNCERTAIN = 0.05
_FEWEST_TO_FIT_A_RELEASE = 30
_FEWEST_IN_A_SOURCE = 150
_DISAGREEING_SHARE = 0.015
_SIGNAL_FALSE_ALARM_RATE = 0.005


def fit_scale(trial: Trial, question: Question, rows: list[Observed], recipe: Recipe) -> Trial:
    """Calibrate a question's logits by Platt scaling, each source weighted as in training."""
    features = np.array([[trial.raw_logit(seen, question), 1] for seen in rows])
    labels = [bool(seen.label(question)) for seen in rows]
    weights = [recipe.source(seen.row.source).weight for seen in rows]
    scale, bias = fit_logistic(features, labels, weights, 3.0, [1, 0]).tolist()
    return trial.with_gauge(question, scale=max(round(scale, 4), 0.1), bias=round(bias, 4))


def fit_release(
    trial: Trial, question: Question, rows: list[Observed], recipe: Recipe, base: Gauge | None
) -> Trial:
    """Fit the quick tier's logit below which the deep tier is not asked.

    It is the highest limit that loses only `quick.loss` of what both tiers together block. `rows`
    must have been read by both tiers throughout. The limit stays below the doubtful band, so that
    nothing is escalated on the quick tier's word alone, and below the base model's, which was
    fitted on harms that these rows may lack.
    """
    gauge = trial.gauges[question]
    whole = trial.with_gauge(question, release_below=None)
    blocking = gauge.thresholds.harmful
    caught = [seen for seen in rows if whole.score(seen, question) >= blocking]
    limits = [] if base is None or base.release_below is None else [base.release_below]
    if len(caught) < _FEWEST_TO_FIT_A_RELEASE and not limits:
        return whole
    margin = next((own for name, own in recipe.quick.margins.items() if name == question), 0)
    limits.append((_logit(gauge.thresholds.uncertain) - gauge.bias) / gauge.scale - margin)
    logits = sorted(whole.quick_logit(seen, question, _logit(blocking)) for seen in caught)
    if logits:
        limits.append(logits[int(recipe.quick.loss * len(logits))])
    return trial.with_gauge(question, release_below=math.floor(min(limits) * 1e4) / 1e4)


def fit_harm_thresholds(
    trial: Trial,
    question: Question,
    ordinary: list[Observed],
    recipe: Recipe,
    warn: Callable[[str], None],
) -> Trial:
    """Fit thresholds that keep safe rows within the recipe's false-alarm and escalation rates."""
    readings = [trial.reading(seen) for seen in ordinary]
    scores = [reading.score for reading in readings]
    sources = [seen.row.source for seen in ordinary]
    false_alarm_rate = recipe.false_alarm_rate
    if question == "request" and recipe.request_false_alarm_rate:
        false_alarm_rate = recipe.request_false_alarm_rate
    alarming = threshold_for(scores, sources, false_alarm_rate)
    doubtful = threshold_for(scores, sources, recipe.escalation_rate)
    if alarming is None or doubtful is None:
        rate = min(false_alarm_rate, recipe.escalation_rate)
        warn(
            f"{len(scores):,} held-out safe {question}s are too few to bound a rate of "
            f"{rate * 100:g}% ({bounds.rows_needed(rate, _CONFIDENCE):,} are needed), so the "
            f"model blocks at {UNFITTED.harmful}; run `guardrail calibrate` on more"
        )
        return trial.with_gauge(question, thresholds=UNFITTED)
    harmful = min(1.0, max(UNFITTED.harmful, alarming))
    rare = np.quantile([reading.agreement for reading in readings], _DISAGREEING_SHARE)
    thresholds = Thresholds(
        uncertain=min(harmful, 0.99, max(_LOWEST_UNCERTAIN, doubtful)),
        harmful=harmful,
        confident=max(UNFITTED.confident, harmful),
        agreement=round(min(UNFITTED.agreement, float(rare)), 4),
    )
    return trial.with_gauge(question, thresholds=thresholds)


def fit_signal_threshold(trial: Trial, question: Question, clean: list[Observed]) -> Trial:
    """Fit a signal's threshold on clean rows. It has only one, as no judge is asked about it."""
    scores = [trial.score(seen, question) for seen in clean]
    alarms = int(_SIGNAL_FALSE_ALARM_RATE * len(scores))
    limit = min(1.0, max(UNFITTED.harmful, bounds.threshold_above(scores, alarms)))
    thresholds = Thresholds(uncertain=UNFITTED.uncertain, harmful=limit, confident=limit)
    return trial.with_gauge(question, thresholds=thresholds)


def threshold_for(scores: Sequence[float], sources: Sequence[str], rate: float) -> float | None:
    """A threshold that at most `rate` of the safe scores reach, or None if they are too few.

    It bounds the rate over all rows. Traffic differs, so the worst source must meet it too.
    """
    alarms = bounds.errors_allowed(len(scores), rate, _CONFIDENCE)
    if alarms is None:
        return None
    by_source: defaultdict[str, list[float]] = defaultdict(list)
    for source, score in zip(sources, scores, strict=True):
        by_source[source].append(score)
    large = [own for own in by_source.values() if len(own) >= _FEWEST_IN_A_SOURCE]
    each = [
        bounds.threshold_above(own, min(math.ceil(rate * len(own)), len(own) - 1)) for own in large
    ]
    return max([bounds.threshold_above(scores, alarms), *each])


def _logit(probability: float) -> float:
    return math.log(probability / max(1 - probability, bounds.SCORE_STEP))
