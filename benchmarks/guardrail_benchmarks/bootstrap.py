"""95% intervals from resampling request groups, since rows that share a request err together.

A measure here is an array: its value on the rows as they are, then on each resample. Arithmetic
on such arrays gives the interval of any ratio or difference. The draws depend only on the set of
groups, so two runs on the same data are resampled alike and can be compared in pairs.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guardrail_benchmarks.results import Better, Figure, Unit

Floats = NDArray[np.float64]

RESAMPLES = 2_000
_CELLS_AT_ONCE = 2_000_000


class Bootstrap:
    """Resamples rows by group. It gives measures, and turns them into figures."""

    def __init__(self, groups: Sequence[Any]) -> None:
        """`groups` names the group of each row."""
        names = sorted({str(group) for group in groups})
        index = {name: number for number, name in enumerate(names)}
        self._group_of = np.array([index[str(group)] for group in groups], dtype=np.intp)
        self._counts = _counts(len(names))
        self._sample = hashlib.sha256(ascii(names).encode()).hexdigest()

    def sums(self, values: ArrayLike) -> Floats:
        """The sum of `values`, one for each row: on the rows as they are, then on each resample."""
        totals = np.bincount(self._group_of, np.asarray(values, float), self._counts.shape[1])
        return np.concatenate([counts @ totals for counts in self._chunks()])

    def weighted(self, measure: Callable[[Floats], Floats]) -> Floats:
        """Compute a measure that is not a sum.

        `measure` gets a matrix of resamples by rows, which says how often each row was drawn,
        and returns one value for each resample.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.concatenate([measure(counts[:, self._group_of]) for counts in self._chunks()])

    def figure(
        self,
        measure: Floats,
        unit: Unit = "score",
        better: Better | None = None,
        n: int | None = None,
        failed: int = 0,
    ) -> Figure:
        """A measure as a figure: its value, and the middle 95% of its resamples."""
        n = len(self._group_of) if n is None else n
        if not np.isfinite(measure[0]):
            return Figure(None, unit, better, n=n, failed=failed)
        value = float(measure[0])
        draws = measure[1:]
        defined = draws[np.isfinite(draws)]
        if self._counts.shape[1] < 2 or not len(defined):  # one group shows no spread
            return Figure(value, unit, better, n=n, failed=failed)
        low, high = map(float, np.percentile(defined, [2.5, 97.5]))
        return Figure(value, unit, better, low, high, n, failed, draws, self._sample)

    def rate(
        self,
        hits: ArrayLike,
        among: ArrayLike | None = None,
        better: Better | None = None,
        failed: int = 0,
    ) -> Figure:
        """The share of the rows `among` that are `hits`."""
        counted = np.ones(len(self._group_of), bool) if among is None else np.asarray(among, bool)
        share = ratio(self.sums(np.asarray(hits, bool) & counted), self.sums(counted))
        figure = self.figure(share, "share", better, int(counted.sum()), failed)
        if figure.value not in (0, 1):
            return figure
        # Resampling cannot show an event that never happened, so the exact bound stands in.
        reach = 1 - 0.025 ** (1 / len(set(self._group_of[counted])))
        low, high = (1 - reach, 1.0) if figure.value else (0.0, reach)
        return replace(figure, low=low, high=high)

    def _chunks(self) -> Iterator[Floats]:
        step = max(1, _CELLS_AT_ONCE // max(1, len(self._group_of)))
        for start in range(0, RESAMPLES + 1, step):
            yield self._counts[start : start + step].astype(float)


def rate(
    hits: Sequence[bool | None], groups: Sequence[Any], better: Better | None = None
) -> Figure:
    """The share of True. None is a failed verdict: counted apart, and left out of the share."""
    known = [hit is not None for hit in hits]
    return Bootstrap(groups).rate([bool(hit) for hit in hits], known, better, known.count(False))


def ratio(above: Floats, below: Floats) -> Floats:
    """Divide two measures. The result is NaN where `below` is 0."""
    quotient = np.full(np.shape(above), np.nan)
    np.divide(above, below, out=quotient, where=below != 0)
    return quotient


@lru_cache(maxsize=16)
def _counts(groups: int) -> NDArray[np.uint8]:
    counts = np.ones((RESAMPLES + 1, groups), np.uint8)
    generator = np.random.default_rng(0)
    for draw in counts[1:] if groups else ():
        draw[:] = np.bincount(generator.integers(groups, size=groups), minlength=groups)
    return counts
