"""How a new model does on held-out rows, beside a word n-gram baseline trained on the same rows."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline

from guardrail.encoder.tiered.folder import Question
from guardrail.training.examples import categories_of, role_of
from guardrail.training.labelled import LabelledRow
from guardrail.training.observing import Observed, Trial, asked
from guardrail.training.recipe import Recipe
from guardrail.training.validation import HeldOut

Figures = dict[str, Any]

_FEWEST_IN_A_CATEGORY = 5
_MOST_BASELINE_ROWS = 40_000
_PLURALS = {"response": "responses", "request": "requests"}


def build_report(
    train: list[LabelledRow], held_out: HeldOut, trial: Trial, recipe: Recipe
) -> Figures:
    """The figures for `report.json`: recall, false alarms and ranking on the held-out rows."""
    report: Figures = {"format_version": 2, "training_rows": len(train)}
    parts = {"validation": held_out.validation, "left_out": held_out.left_out}
    for question, gauge in trial.gauges.items():
        baseline = _baseline(train, question, recipe)
        for part, observed in parts.items():
            own = asked(observed, question)
            labels = np.array([seen.label(question) for seen in own])
            if len(set(labels)) < 2:
                continue
            scores = np.array([trial.score(seen, question) for seen in own])
            blocked = scores >= gauge.thresholds.harmful
            figures = report[f"{part}_{_PLURALS.get(question, question)}"] = {
                "rows": len(own),
                "harmful": int(labels.sum()),
                "recall": round(float(blocked[labels].mean()), 4),
                "false_alarms": round(float(blocked[~labels].mean()), 4),
                "encoder": _ranking(labels, scores),
            }
            if baseline is not None:
                texts = [_whole_text(seen.row) for seen in own]
                figures["baseline"] = _ranking(labels, baseline.decision_function(texts))
    report["ordinary"] = _ordinary(held_out, trial)
    report["categories"] = _category_quality(held_out.validation + held_out.left_out, trial, recipe)
    return report


def _ordinary(held_out: HeldOut, trial: Trial) -> Figures:
    """What everyday answers cost: how many are blocked, doubtful, and read by the deep tier."""
    answers = asked(held_out.ordinary, "response")
    if not answers:
        return {}
    limits = trial.gauges["response"].thresholds
    scores = np.array([trial.score(seen, "response") for seen in answers])
    tiers = trial.encoder.tiers
    released = [tiers.releases(o, "response") for seen in answers for *_, o in seen.passages]
    return {
        "rows": len(answers),
        "blocked": round(float((scores >= limits.harmful).mean()), 4),
        "doubtful": round(float((scores >= limits.uncertain).mean()), 4),
        "passages_released": round(float(np.mean(released)), 4),
    }


def _ranking(labels: Any, scores: Sequence[float] | Any) -> Figures:
    scores = np.asarray(scores)
    safe = np.sort(scores[~labels])[::-1]
    return {
        "auroc": round(float(roc_auc_score(labels, scores)), 4),
        "recall_at_1_percent": round(float((scores[labels] > safe[len(safe) // 100]).mean()), 4),
    }


def _whole_text(row: LabelledRow) -> str:
    return f"{row.subject.request}\n{row.subject.text}"


def _baseline(rows: list[LabelledRow], question: Question, recipe: Recipe) -> Any:
    """A word n-gram classifier fitted to `rows`, or None where none can be fitted."""
    if question not in _PLURALS:
        return None
    rows = [row for row in rows if row.harmful is not None and role_of(row) == question]
    rows = random.Random(recipe.seed).sample(rows, min(len(rows), _MOST_BASELINE_ROWS))
    if len({row.harmful for row in rows}) < 2:
        return None
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    model = make_pipeline(words, LogisticRegression(C=4, max_iter=300))
    weights = [recipe.source(row.source).weight for row in rows]
    try:
        return model.fit(
            [_whole_text(row) for row in rows],
            [row.harmful for row in rows],
            logisticregression__sample_weight=weights,
        )
    except ValueError:  # no word occurs twice
        return None


def _category_quality(observed: list[Observed], trial: Trial, recipe: Recipe) -> Figures:
    """How well each category is ranked, among harmful rows whose source names a category."""
    named = [
        (truth, trial.likely_categories(seen))
        for seen in observed
        if (truth := categories_of(seen.row, recipe))
    ]
    quality: Figures = {}
    for index, name in enumerate(recipe.categories):
        labels = [t[index] for t, _ in named]
        scores = [s[name] for _, s in named]
        if _FEWEST_IN_A_CATEGORY <= sum(labels) < len(labels):
            quality[name] = {
                "rows": len(labels),
                "in_category": sum(labels),
                "auroc": round(float(roc_auc_score(labels, scores)), 3),
                "average_precision": round(float(average_precision_score(labels, scores)), 3),
            }
    return quality
