"""The results of the measurements made through the proxy."""

from collections.abc import Sequence

from guardrail_benchmarks.bootstrap import Bootstrap, ratio
from guardrail_benchmarks.results import Cell, Figure, Plot, Results, Series, Table
from guardrail_benchmarks.run import Record
from guardrail_benchmarks.speed.proxy import CONNECTIONS, DIRECT, LITELLM, LOAD
from guardrail_benchmarks.speed.timings import percentile, percentiles

_TABLES = {
    "The proxy: capacity": {
        "throughput": f"Requests, {CONNECTIONS} connections",
        "times_litellm": "Times LiteLLM",
        "loaded_p50": f"p50 at {LOAD:.0%} load",
        "loaded_p99": f"p99 at {LOAD:.0%} load",
        "memory": "Memory",
    },
    "The proxy: one request at a time": {
        "p50": "p50",
        "p95": "p95",
        "p99": "p99",
        "overhead": "Added at p50",
        "first_token_instant": "First token, instant stream",
        "first_token_paced": "First token, 50 tokens a second",
        "first_token_delay": "Added to it",
    },
}
_NOTE = (
    "The upstream answers at once, with 1,000 characters. It and the client share the machine "
    "with the proxy, which runs without judges."
)


def add_proxies(results: Results, records: Sequence[Record]) -> None:
    """Add each proxy's capacity and latency, and what it adds to a direct request."""
    measured = {record["proxy"]: _figures(record) for record in records}
    direct = measured[DIRECT]
    litellm = measured.get(LITELLM)
    for name, own in measured.items():
        if name != DIRECT:
            own["overhead"] = _added(own["p50"], direct["p50"])
            own["first_token_delay"] = _added(own["first_token_paced"], direct["first_token_paced"])
            if litellm and (base := litellm["throughput"].value):
                own["times_litellm"] = Figure((own["throughput"].value or 0) / base, "times")
        results.figures.update({f"proxy={name}/{key}": figure for key, figure in own.items()})
    for title, every in _TABLES.items():
        shown = {key: every[key] for key in every if any(key in own for own in measured.values())}
        rows: list[list[Cell]] = [[name, *map(own.get, shown)] for name, own in measured.items()]
        results.tables.append(Table(title, ["", *shown.values()], rows, _NOTE))
    name, last = list(measured.items())[-1]
    results.summary.append(
        f"The proxy ({name}) adds {last['overhead'].brief} to a request and "
        f"{last['first_token_delay'].brief} to the first token of a stream of 50 tokens a second, "
        f"and serves {last['throughput'].value or 0:,.0f} requests a second."
    )


def _figures(record: Record) -> dict[str, Figure]:
    answered, failed, seconds = (
        [each[key] for each in record["rounds"]] for key in ("answered", "failed", "seconds")
    )
    bootstrap = Bootstrap(range(len(seconds)))
    rate = ratio(bootstrap.sums(answered), bootstrap.sums(seconds))
    figures = {
        "throughput": bootstrap.figure(rate, "per_second", "higher", sum(answered), sum(failed)),
        **percentiles(record["samples"]),
        **{
            key: percentile(record[key], 50) for key in ("first_token_instant", "first_token_paced")
        },
    }
    if record["loaded"]:
        figures |= {f"loaded_p{p}": percentile(record["loaded"], p) for p in (50, 99)}
    return figures | ({"memory": Figure(record["mib"], "mib", "lower")} if record["mib"] else {})


def _added(through: Figure, direct: Figure) -> Figure:
    if through.value is None or direct.value is None:
        return Figure(None, "ms", "lower")
    return Figure(through.value - direct.value, "ms", "lower")


def add_soak(results: Results, record: Record) -> None:
    """Add the proxy's memory and upstream connections over the soak."""
    readings = record["readings"]
    after = record["after"]
    peak = Figure(max(each["mib"] or 0 for each in readings) or None, "mib", "lower")
    results.figures["soak/peak_memory"] = peak
    results.figures["soak/connections_left"] = Figure(after["connections"], "count", "lower")
    results.summary.append(
        f"Over {after['requests']:,} requests, of which 10% disconnect, the proxy's memory peaks "
        f"at {peak.brief}. {record['stayed']:,} of {record['streams']:,} streams stayed open, and "
        f"{after['connections']:,} upstream connections were left at the end."
    )
    moments = [(f"{each['requests']:,}", each) for each in readings] + [("all have left", after)]
    rows: list[list[Cell]] = [[at, Figure(r["mib"], "mib"), r["connections"]] for at, r in moments]
    results.tables.append(Table("Soak", ["Requests", "Memory", "Upstream connections"], rows))
    line = Series("the proxy", [(r["requests"], r["mib"]) for r in readings if r["mib"]])
    results.plots.append(Plot("Memory during the soak", "Requests", "MiB", [line], "count", "mib"))
