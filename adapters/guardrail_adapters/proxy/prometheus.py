"""The metrics in Prometheus's format.

Workers count into files of one folder, so any of them can answer for all, the dead included.
"""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from guardrail.telemetry import metrics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


def count_into(folder: Path) -> None:
    """Have this process keep its counts in a folder that all workers share.

    Call this before `start_counting`, since the library reads the setting on import.
    """
    os.environ[_FOLDER_VARIABLE] = str(folder)


def forget_worker(folder: Path, process: int) -> None:
    """Drop a dead worker's gauges, since nothing waits in its queues. Its counts stay."""
    from prometheus_client import multiprocess

    multiprocess.mark_process_dead(process, str(folder))  # type: ignore[no-untyped-call]


@cache
def start_counting() -> Callable[[], bytes]:
    """Send every metric to Prometheus. Returns a function that renders the present values."""
    import prometheus_client as client
    from prometheus_client.multiprocess import MultiProcessCollector

    client.disable_created_metrics()  # type: ignore[no-untyped-call]
    own = client.CollectorRegistry()

    def sink_for(metric: metrics.Metric) -> metrics.Sink:
        name = metric.name.replace(".", "_")
        meaning = metric.meaning
        labels = metric.labels
        if metric.kind == "seconds":
            times = client.Histogram(
                f"{name}_seconds", meaning, labels, registry=own, buckets=metrics.BUCKETS
            )
            observer = cache(lambda values: times.labels(*values).observe)
            return lambda amount, values: observer(values)(amount)
        total: client.Counter | client.Gauge
        if metric.kind == "count":
            total = client.Counter(name, meaning, labels, registry=own)
        else:
            total = client.Gauge(name, meaning, labels, registry=own, multiprocess_mode="livesum")
        adder = cache(lambda values: (total.labels(*values) if values else total).inc)
        return lambda amount, values: adder(values)(amount)

    for metric in metrics.ALL:
        metric.sink = sink_for(metric)
    for queue in ("encoder", "judges", "shadow"):
        metrics.QUEUE_DEPTH.add(0, queue)
    shown = own
    if _FOLDER_VARIABLE in os.environ:
        shown = client.CollectorRegistry()
        MultiProcessCollector(shown)  # type: ignore[no-untyped-call]
    return lambda: client.generate_latest(shown)
