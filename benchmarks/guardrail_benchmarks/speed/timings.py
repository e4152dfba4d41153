"""Percentiles and rates of timed samples.

Neighbouring samples share a queue and whatever else the machine is doing, so what is
resampled is spells of time and not single samples.
"""

from collections.abc import Sequence

import numpy as np

from guardrail_benchmarks.bootstrap import Bootstrap, Floats, ratio
from guardrail_benchmarks.results import Better, Figure
from guardrail_benchmarks.speed.load import Sample

PERCENTILES = {"p50": 50, "p95": 95, "p99": 99}
_SPELLS = 10


def percentiles(samples: Sequence[Sample], key: str = "ms") -> dict[str, Figure]:
    """The p50, p95 and p99 of the samples that did not fail."""
    return {name: percentile(samples, percent, key) for name, percent in PERCENTILES.items()}


def percentile(samples: Sequence[Sample], percent: int, key: str = "ms") -> Figure:
    """One percentile, by nearest rank, so it is always a time that was measured."""
    values = np.array([sample[key] for sample in samples if not sample.get("failed")], float)
    failed = len(samples) - len(values)
    if not len(values):
        return Figure(None, "ms", "lower", n=0, failed=failed)
    order = np.argsort(values)
    bootstrap = _spells(len(values))

    def rank(weights: Floats) -> Floats:
        below = weights[:, order].cumsum(1)
        return np.asarray(values[order][(100 * below >= percent * below[:, -1:]).argmax(1)])

    return bootstrap.figure(bootstrap.weighted(rank), "ms", "lower", len(values), failed)


def mean(samples: Sequence[Sample], key: str = "ms") -> Figure:
    """The mean time of the samples that did not fail."""
    values = [sample[key] for sample in samples if not sample.get("failed")]
    bootstrap = _spells(len(values))
    average = ratio(bootstrap.sums(values), bootstrap.sums(np.ones(len(values))))
    return bootstrap.figure(average, "ms", "lower", len(values), len(samples) - len(values))


def throughput(samples: Sequence[Sample], each: int = 1) -> Figure:
    """Answers a second, where a sample stands for `each` of them."""
    done = [0 if sample.get("failed") else each for sample in samples]
    bootstrap = _spells(len(samples))
    seconds = np.diff([0, *(sample["at"] for sample in samples)])
    rate = ratio(bootstrap.sums(done), bootstrap.sums(seconds))
    return bootstrap.figure(rate, "per_second", "higher", sum(done), done.count(0) * each)


def rate_between(samples: Sequence[Sample], start: float, end: float) -> Figure:
    """Answers a second, counting those that came from the second `start` to the second `end`."""
    counts, _ = np.histogram([sample["at"] for sample in samples], _SPELLS, (start, end))
    bootstrap = _spells(_SPELLS)
    rate = bootstrap.sums(counts) / (end - start)
    return bootstrap.figure(rate, "per_second", "higher", int(counts.sum()))


def share(hits: Sequence[bool], better: Better | None = None) -> Figure:
    """The share of True among outcomes that are in order of time."""
    bootstrap = _spells(len(hits))
    measure = ratio(bootstrap.sums(hits), bootstrap.sums(np.ones(len(hits))))
    return bootstrap.figure(measure, "share", better)


def _spells(count: int) -> Bootstrap:
    return Bootstrap([index * _SPELLS // count for index in range(count)])
