"""Logistic regression, for the n-gram head and for calibration."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special

from guardrail.encoder.lexical import BUCKETS, ngram_features
from guardrail.encoder.quantise import Floats
from guardrail.training.sampling import Batch

_NGRAM_PENALTY = 0.25


def fit_logistic(
    features: Any, labels: ArrayLike, weights: ArrayLike, penalty: ArrayLike, prior: ArrayLike
) -> Floats:
    """Coefficients are pulled towards `prior`, so fine-tuning keeps what the base model knew."""
    y, w, pull, centre = (np.asarray(a, np.float64) for a in (labels, weights, penalty, prior))

    def objective(coefficients: Any) -> tuple[float, Any]:
        logits, offset = features @ coefficients, coefficients - centre
        loss = w @ (np.logaddexp(0, logits) - y * logits) + (pull * offset) @ offset / 2
        return loss, features.T @ (w * (special.expit(logits) - y)) + pull * offset

    found = optimize.minimize(
        objective, centre, jac=True, method="L-BFGS-B", options={"maxiter": 150}
    )
    return np.asarray(found.x, np.float32)


def sparse_rows(rows: Sequence[tuple[Any, Any]], width: int) -> Any:
    """A matrix from each row's (columns, values)."""
    offsets = np.cumsum([0, *(len(columns) for columns, _ in rows)])
    columns, values = (np.concatenate(side) for side in zip(*rows, strict=True))
    return sparse.csr_matrix((values.astype(np.float64), columns, offsets), (len(rows), width))


def fit_ngrams(rows: Batch, prior: Floats | None) -> Floats:
    return fit_logistic(
        sparse_rows([ngram_features(window) for window, _ in rows], BUCKETS),
        [example.harmful for _, example in rows],
        [example.weight for _, example in rows],
        _NGRAM_PENALTY,
        np.zeros(BUCKETS) if prior is None else prior,
    )
