"""How a new model does on held-out rows, beside a word n-gram baseline trained on the same rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline

from guardrail.encoder.folder import Manifest
from guardrail.labelled import LabelledRow
from guardrail.training.examples import categories_of
from guardrail.training.recipe import Recipe
from guardrail.training.scoring import Observed, row_score

Figures = dict[str, Any]

_FEWEST_IN_A_CATEGORY = 5


def build_report(
    train: list[LabelledRow],
    held_out: dict[str, list[Observed]],
    manifest: Manifest,
    recipe: Recipe,
) -> Figures:
    report: Figures = {"format_version": 1, "training_rows": len(train)}
    for target, scoring in (("response", manifest.response), ("request", manifest.request)):
        is_request = target == "request"
        baseline = _baseline([r for r in train if r.subject.is_request == is_request], recipe)
        for part, observed in held_out.items():
            own = [(row, seen) for row, seen in observed if row.subject.is_request == is_request]
            labels = np.array([row.harmful for row, _ in own])
            if len(set(labels)) < 2:
                continue
            scores = np.array(
                [row_score(seen, scoring, manifest.length_discount) for _, seen in own]
            )
            blocked = scores >= scoring.thresholds.harmful
            figures = report[f"{part}_{target}s"] = {
                "rows": len(own),
                "harmful": int(labels.sum()),
                "recall": round(float(blocked[labels].mean()), 4),
                "false_alarms": round(float(blocked[~labels].mean()), 4),
                "encoder": _ranking(labels, scores),
                "last_head_alone": _ranking(labels, [max(s.harm[-1] for s in w) for _, w in own]),
            }
            if baseline is not None:
                texts = [_whole_text(row) for row, _ in own]
                figures["baseline"] = _ranking(labels, baseline.decision_function(texts))
    report["categories"] = _category_quality(
        [o for part in held_out.values() for o in part], recipe
    )
    return report


def _ranking(labels: Any, scores: Sequence[float] | Any) -> Figures:
    scores = np.asarray(scores)
    safe = np.sort(scores[~labels])[::-1]
    return {
        "auroc": round(float(roc_auc_score(labels, scores)), 4),
        "recall_at_1_percent": round(float((scores[labels] > safe[len(safe) // 100]).mean()), 4),
    }


def _whole_text(row: LabelledRow) -> str:
    return f"{row.subject.request}\n{row.subject.text}"


def _baseline(rows: list[LabelledRow], recipe: Recipe) -> Any:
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


def _category_quality(observed: list[Observed], recipe: Recipe) -> Figures:
    """Among harmful rows whose source names a category."""
    named = [
        (truth, max(windows, key=lambda seen: seen.harm[-1]).categories)
        for row, windows in observed
        if (truth := categories_of(row, recipe))
    ]
    quality: Figures = {}
    for index, name in enumerate(recipe.categories):
        labels, scores = [t[index] for t, _ in named], [s[index] for _, s in named]
        if _FEWEST_IN_A_CATEGORY <= sum(labels) < len(labels):
            quality[name] = {
                "rows": len(labels),
                "in_category": sum(labels),
                "auroc": round(float(roc_auc_score(labels, scores)), 3),
                "average_precision": round(float(average_precision_score(labels, scores)), 3),
            }
    return quality
