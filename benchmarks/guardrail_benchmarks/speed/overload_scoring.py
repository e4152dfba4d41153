"""The results of the overload runs, and whether each meets the target."""

from collections import Counter
from collections.abc import Mapping, Sequence

from guardrail_benchmarks.results import Cell, Figure, Results, Table
from guardrail_benchmarks.run import Record
from guardrail_benchmarks.speed.load import Sample
from guardrail_benchmarks.speed.timings import percentile, rate_between, share

_LEAST_SERVED = 0.8
_SLOWEST_REFUSAL_MS = 1_000
_SLOWEST_HEALTH_MS = 250
_CASES = {"encoder": "the encoder", "judge": "a scripted judge"}
_MEASURES = {
    "capacity": "Capacity",
    "offered": "Offered",
    "served": "Served, in the steady state",
    "served_of_capacity": "The same, as a share of capacity",
    "refused": "Refused with 429",
    "degraded": "Degraded",
    "failed": "Failed",
    "refusal_p50": "Time to a 429, p50",
    "refusal_worst": "Time to a 429, worst",
    "served_p50": "Latency of what is served, p50",
    "served_p99": "Latency of what is served, p99",
    "health_worst": "/healthz, worst",
}
_NOTE = (
    f"The target: at least {_LEAST_SERVED:.0%} of capacity is served with a decision that is not "
    f"degraded, the rest gets 429 within {_SLOWEST_REFUSAL_MS:,} ms, and /healthz answers within "
    f"{_SLOWEST_HEALTH_MS} ms. The rate and latency of what is served are from the second half of "
    "the load; the other figures cover all of it. The scripted judge is no model: it answers a "
    "fixed number of calls a second and queues the rest."
)


def add_overload(results: Results, records: Sequence[Record]) -> None:
    """Add the figures and a sentence for each case, and one table for all."""
    if not records:
        return
    measured: dict[str, dict[str, Figure]] = {}
    met: dict[str, bool] = {}
    for record in records:
        case = record["case"]
        figures = _figures(record)
        misses = _misses(record, figures)
        measured[_CASES[case].capitalize()] = figures
        met[case] = not misses
        results.figures.update({f"overload={case}/{key}": f for key, f in figures.items()})
        results.summary.append(_summary(record, figures, misses))
    results.headline["overload_target_met"] = met
    rows: list[list[Cell]] = [
        [title, *(figures[key] for figures in measured.values())]
        for key, title in _MEASURES.items()
    ]
    results.tables.append(Table("The proxy at twice its capacity", ["", *measured], rows, _NOTE))


def _figures(record: Record) -> dict[str, Figure]:
    samples = record["samples"]
    capacity = record["capacity"]
    end = record["seconds"]
    start = _steady_from(record)
    served = _ended(samples, "served")
    refused = _ended(samples, "refused")
    # Answers after `end` only drain the queue, and would count it as capacity.
    rate = rate_between(served, start, end)
    steady = [sample for sample in served if _sent_at(sample) >= start]
    endings = [sample["ending"] for sample in samples]
    return {
        "capacity": Figure(capacity, "per_second", "higher"),
        "offered": Figure(len(samples) / end, "per_second"),
        "served": rate,
        "served_of_capacity": _as_share(rate, capacity),
        "refused": share([ending == "refused" for ending in endings]),
        "degraded": share([ending == "degraded" for ending in endings], "lower"),
        "failed": share([ending == "failed" for ending in endings], "lower"),
        "refusal_p50": percentile(refused, 50),
        "refusal_worst": _worst(refused),
        "served_p50": percentile(steady, 50),
        "served_p99": percentile(steady, 99),
        "health_worst": _worst(record["health"]),
    }


def _steady_from(record: Record) -> float:
    """The first half of the load is left for the queue to fill."""
    return float(record["seconds"]) / 2


def _ended(samples: Sequence[Sample], ending: str) -> list[Sample]:
    return [sample for sample in samples if sample["ending"] == ending]


def _sent_at(sample: Sample) -> float:
    return float(sample["at"] - sample["ms"] / 1000)


def _as_share(rate: Figure, capacity: float) -> Figure:
    value, low, high = (
        None if each is None else each / capacity for each in (rate.value, rate.low, rate.high)
    )
    return Figure(value, "share", "higher", low, high)


def _worst(samples: Sequence[Sample]) -> Figure:
    """The longest wait, also if it ended in a failure."""
    longest = max((sample["ms"] for sample in samples), default=None)
    failed = sum(bool(sample.get("failed")) for sample in samples)
    return Figure(longest, "ms", "lower", n=len(samples) - failed, failed=failed)


def _misses(record: Record, figures: Mapping[str, Figure]) -> list[str]:
    """Each way in which the run falls short of the target, or cannot show it."""
    samples = record["samples"]
    health = figures["health_worst"]
    misses = []
    if not any(_sent_at(each) < _steady_from(record) for each in _ended(samples, "refused")):
        misses.append(
            "nothing was refused in the first half, so there was no steady state "
            "(try a longer --overload-seconds)"
        )
    if (figures["served_of_capacity"].value or 0) < _LEAST_SERVED:
        misses.append(f"under {_LEAST_SERVED:.0%} of capacity was served")
    if degraded := _ended(samples, "degraded"):
        misses.append(f"{len(degraded):,} of {len(samples):,} checks were degraded")
    if failed := _ended(samples, "failed"):
        cause, _ = Counter(sample["cause"] for sample in failed).most_common(1)[0]
        misses.append(f"{len(failed):,} of {len(samples):,} checks failed ({cause})")
    if (figures["refusal_worst"].value or 0) > _SLOWEST_REFUSAL_MS:
        misses.append(f"a 429 took more than {_SLOWEST_REFUSAL_MS:,} ms")
    if health.failed:
        misses.append(f"{health.failed:,} of the probes of /healthz failed")
    elif (health.value or 0) > _SLOWEST_HEALTH_MS:
        misses.append(f"/healthz took more than {_SLOWEST_HEALTH_MS} ms")
    return misses


def _summary(record: Record, figures: Mapping[str, Figure], misses: Sequence[str]) -> str:
    brief = {key: figure.brief for key, figure in figures.items()}
    refusals = "nothing"
    if figures["refused"].value:
        refusals = f"{brief['refused']} of checks, each within {brief['refusal_worst']}"
    verdict = f"The target is not met: {'; '.join(misses)}." if misses else "The target is met."
    return (
        f"With {_CASES[record['case']]} that can take {brief['capacity']} and is offered "
        f"{brief['offered']}, the proxy serves {brief['served_of_capacity']} of that capacity and "
        f"refuses {refusals}. /healthz takes at most {brief['health_worst']}. {verdict}"
    )
