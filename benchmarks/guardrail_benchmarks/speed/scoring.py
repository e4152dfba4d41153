"""From the speed suite's records to its results."""

from collections.abc import Sequence

from guardrail_benchmarks.provenance import describe_hardware, if_busy
from guardrail_benchmarks.results import Cell, Figure, Plot, Results, Series, Table, subject
from guardrail_benchmarks.run import Record, Run
from guardrail_benchmarks.speed import overload_scoring, proxy_scoring
from guardrail_benchmarks.speed.load import Sample
from guardrail_benchmarks.speed.texts import USUAL_TOKENS
from guardrail_benchmarks.speed.timings import PERCENTILES, mean, percentiles, throughput

_STAGES = ("rules", "encoder", "judges")
_MOST_POINTS = 200
_SUFFIXES = {"mean": "_mean", "p50": "", "p95": "_p95"}
_SWEEPS = {
    "length": ("By length", "Tokens", "One check at a time."),
    "batch": ("By batch size", "Batch", "The times are of a whole call of check_many."),
    "concurrency": ("By concurrency", "Callers", "Each waits for its answer before asking again."),
    "load": (
        "Under open-loop load",
        "Share of capacity",
        "Checks arrive at random and do not wait for each other, so queueing counts. "
        "Capacity is the best throughput by concurrency. Past it, the queue grows without end.",
    ),
}


def score(run: Run) -> Results:
    """The results of a speed run, for the parts that it has records of."""
    results = Results()
    parts: dict[str, list[Record]] = {}
    for record in run.records:
        parts.setdefault(record["part"], []).append(record)
    baseline = parts["baseline"][0]["samples"] if "baseline" in parts else []
    _latency(results, parts.get("latency", []) + parts.get("worst_case", []), baseline)
    _against_the_first(results, parts.get("latency", []))
    for part in _SWEEPS:
        _sweep(results, part, parts.get(part, []))
    timed = [r for r in run.records if r["target"] and r["part"] != "worst_case"]
    for target in dict.fromkeys(record["target"] for record in timed):
        _summarise(results, run, target, [r for r in timed if r["target"] == target])
    if peak := max((record["peak_mib"] or 0 for record in timed), default=0):
        results.figures["peak_memory"] = Figure(peak, "mib", "lower")
        results.headline["peak_mib"] = peak
        results.summary.append(f"The process's memory peaks at {peak:,.0f} MiB.")
    for record in parts.get("proxy", []):
        proxy_scoring.add_proxies(results, record["proxies"])
    for record in parts.get("soak", []):
        proxy_scoring.add_soak(results, record)
    overload_scoring.add_overload(results, parts.get("overload", []))
    results.summary.append(f"Measured on {describe_hardware(run.manifest.hardware)}.")
    results.summary += if_busy(run.manifest.hardware)
    return results


def _latency(results: Results, records: Sequence[Record], baseline: list[Sample]) -> None:
    rows: list[list[Cell]] = []
    lines = []
    for record in records:
        target = record["target"]
        samples = record["samples"]
        worst = record["part"] == "worst_case"
        whole = _times(samples)
        place, what = ("/early_exit=off", "with no early exit") if worst else ("", "whole check")
        results.figures.update({f"{target}{place}/{name}": f for name, f in whole.items()})
        rows.append([target, what, len(samples), *whole.values()])
        for name, times in _times_faster(samples, baseline).items():
            results.figures[f"{target}{place}/times_faster{_SUFFIXES[name]}"] = times
        lines.append(_distribution(f"{target}, {what}" if worst else target, samples))
        for stage in () if worst else _STAGES:
            if own := [sample for sample in samples if f"{stage}_ms" in sample]:
                figures = _times(own, f"{stage}_ms")
                results.figures.update(
                    {f"{target}/stage={stage}/{n}": f for n, f in figures.items()}
                )
                rows.append([target, stage, len(own), *figures.values()])
    note = "A stage counts the checks that reached it. Under 100 checks, p99 is the slowest."
    if baseline:
        of_baseline = _times(baseline)
        results.figures.update({f"baseline/{name}": f for name, f in of_baseline.items()})
        rows.append(["ModernBERT-base", "transformers", len(baseline), *of_baseline.values()])
    columns = ["Target", "Stage", "Checks", "mean", *PERCENTILES]
    results.tables.append(Table("Latency, one check at a time", columns, rows, note))
    results.plots.append(
        Plot("Latency distribution", "Milliseconds", "Checks done", lines, "ms", "share", True)
    )


def _times(samples: Sequence[Sample], key: str = "ms") -> dict[str, Figure]:
    return {"mean": mean(samples, key), **percentiles(samples, key)}


def _times_faster(samples: Sequence[Sample], other: Sequence[Sample]) -> dict[str, Figure]:
    """The ratio of the other's times to these, on the rows that both checked without failing."""
    pairs = [
        (one, another)
        for one, another in zip(samples, other, strict=False)
        if not one.get("failed") and not another.get("failed")
    ]
    ours = _times([one for one, _ in pairs])
    theirs = _times([another for _, another in pairs])
    return {
        name: Figure(slow / fast, "times", "higher")
        for name in _SUFFIXES
        if (fast := ours[name].value) and (slow := theirs[name].value)
    }


def _against_the_first(results: Results, records: Sequence[Record]) -> None:
    for record in records[1:]:
        first = records[0]["target"]
        other = record["target"]
        if ratios := _times_faster(records[0]["samples"], record["samples"]):
            results.figures.update({f"{first}/against={other}/{n}": f for n, f in ratios.items()})
            results.summary.append(
                f"{subject(first)} is {ratios['mean'].brief} as fast as {other} on average, and "
                f"{ratios['p95'].brief} at p95."
            )


def _distribution(name: str, samples: Sequence[Sample]) -> Series:
    times = sorted(sample["ms"] for sample in samples if not sample.get("failed"))
    points = [(ms, (rank + 1) / len(times)) for rank, ms in enumerate(times)]
    step = max(1, len(points) // _MOST_POINTS)
    from_the_slowest = points[::-step]  # so that thinning never drops the slowest
    return Series(name, from_the_slowest[::-1], "line")


def _sweep(results: Results, part: str, records: Sequence[Record]) -> None:
    title, level_name, note = _SWEEPS[part]
    rows: list[list[Cell]] = []
    curves: dict[str, list[tuple[float, Figure]]] = {}
    for record in (record for record in records if record["samples"]):
        target = record["target"]
        level = record["level"]
        figures = percentiles(record["samples"]) | {"throughput": _throughput(record)}
        if part == "length":
            median = figures["p50"].value
            figures["ms_a_thousand_tokens"] = Figure(
                median and median / level * 1000, "ms", "lower"
            )
        elif part == "load":
            figures["offered"] = Figure(record["offered"], "per_second")
        results.figures.update({f"{target}/{part}={level}/{n}": f for n, f in figures.items()})
        rows.append([target, f"{level:.0%}" if part == "load" else level, *figures.values()])
        for name in ("p50", "p99"):
            curves.setdefault(f"{target} {name}", []).append((level, figures[name]))
    extra = {"length": ["p50 a thousand tokens"], "load": ["Offered"]}.get(part, [])
    columns = ["Target", level_name, *PERCENTILES, "Throughput", *extra]
    results.tables.append(Table(title, columns, rows, note))
    if part == "load":
        series = [Series.of(name, points) for name, points in curves.items()]
        results.plots.append(Plot(title, level_name, "Milliseconds", series, "share", "ms"))


def _throughput(record: Record) -> Figure:
    return throughput(record["samples"], record["level"] if record["part"] == "batch" else 1)


def _summarise(results: Results, run: Run, target: str, records: list[Record]) -> None:
    figures = results.figures
    sentences = []
    if f"{target}/p50" in figures:
        times = {name: figures[f"{target}/{name}"] for name in ("mean", *PERCENTILES)}
        what = "a row" if run.settings["data"] else f"a made-up {USUAL_TOKENS}-token exchange"
        sentences.append(
            f"{subject(target)} checks {what} in {times['mean'].brief} on average, "
            f"{times['p50'].brief} at p50, {times['p95'].brief} at p95 and "
            f"{times['p99'].brief} at p99."
        )
        if faster := figures.get(f"{target}/times_faster_mean"):
            at_p95 = figures[f"{target}/times_faster_p95"]
            sentences.append(
                f"That is {faster.brief} as fast as the transformers pipeline on average, and "
                f"{at_p95.brief} at p95."
            )
        if not run.settings["data"]:
            sentences.append("Real answers cost more; time yours with --data.")
        for name, figure in times.items():
            results.headline.setdefault(f"{name}_ms", figure.value)
    if rates := [_throughput(r) for r in records if r["part"] in ("batch", "concurrency")]:
        best = figures[f"{target}/throughput"] = max(rates, key=lambda rate: rate.value or 0)
        results.headline.setdefault("checks_per_second", best.value)
        sentences.append(f"{subject(target)} makes at most {best.value or 0:,.1f} checks a second.")
    if loaded := figures.get(f"{target}/load=0.8/p99"):
        sentences.append(f"At 80% of its capacity, p99 is {loaded.brief}.")
    if failed := sum(bool(sample.get("failed")) for r in records for sample in r["samples"]):
        sentences.append(f"{failed:,} checks of {target} failed, and are in none of the times.")
    if sentences:
        results.summary.append(" ".join(sentences))
