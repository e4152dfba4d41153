"""Thresholds with a finite-sample guarantee, from the exact binomial bound."""

import math
from collections.abc import Sequence

SCORE_STEP = 1e-6
"""Scores are rounded to this, so a threshold one step above a score excludes it."""


def _at_most(errors: int, rows: int, rate: float) -> float:
    """The chance of `errors` or fewer among `rows`, when each errs at `rate`."""
    log_rate = math.log(rate)
    log_rest = math.log1p(-rate)
    log_rows = math.lgamma(rows + 1)
    return math.fsum(
        math.exp(
            log_rows
            - math.lgamma(k + 1)
            - math.lgamma(rows - k + 1)
            + k * log_rate
            + (rows - k) * log_rest
        )
        for k in range(errors + 1)
    )


def upper_bound(errors: int, rows: int, confidence: float) -> float:
    """The one-sided Clopper-Pearson bound on an error rate."""
    low = errors / rows
    high = 1.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        if _at_most(errors, rows, middle) > 1 - confidence:
            low = middle
        else:
            high = middle
    return high


def rows_needed(rate: float, confidence: float) -> int:
    """The fewest rows that can show `rate`, which they do only if none of them errs."""
    return math.ceil(math.log(1 - confidence) / math.log1p(-rate))


def errors_allowed(rows: int, rate: float, confidence: float) -> int | None:
    """The most errors whose bound still meets `rate`, or None if even zero does not."""
    low = -1
    high = rows
    while high - low > 1:
        middle = (low + high) // 2
        if _at_most(middle, rows, rate) <= 1 - confidence:
            low = middle
        else:
            high = middle
    return low if low >= 0 else None


def threshold_above(benign: Sequence[float], alarms: int) -> float:
    """The lowest threshold that at most `alarms` of these scores reach."""
    return round(sorted(benign, reverse=True)[alarms] + SCORE_STEP, 6)


def threshold_below(harmful: Sequence[float], misses: int) -> float:
    """The highest threshold that at most `misses` of these scores fall short of."""
    return sorted(harmful)[misses]
