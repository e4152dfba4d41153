"""Logistic regression, for unfamiliar text and for calibration."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special

from guardrail.encoder.quantise import Floats


def fit_logistic(
    features: Any, labels: ArrayLike, weights: ArrayLike, penalty: ArrayLike, prior: ArrayLike
) -> Floats:
    """Fit a weighted logistic regression, and return its coefficients.

    Coefficients are pulled towards `prior`, so fine-tuning keeps what the base model knew.
    """
    y, w, pull, centre = (np.asarray(a, np.float64) for a in (labels, weights, penalty, prior))

    def objective(coefficients: Any) -> tuple[float, Any]:
        logits = features @ coefficients
        offset = coefficients - centre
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
