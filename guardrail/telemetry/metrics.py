"""Every metric. Labels hold names from the configuration and fixed codes, never a user's text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from opentelemetry.metrics import get_meter

Sink = Callable[[float, tuple[str, ...]], None]

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
ALL: "list[Metric]" = []

_meter = get_meter("guardrail")


class Metric:
    """One OpenTelemetry instrument: a counter, a level that rises and falls, or a histogram."""

    def __init__(
        self, name: str, kind: Literal["count", "level", "seconds"], meaning: str, *labels: str
    ) -> None:
        self.name = f"guardrail.{name}"
        self.kind = kind
        self.meaning = meaning
        self.labels = labels
        self.sink: Sink | None = None
        """A second reader beside OpenTelemetry, as the proxy's `/metrics` is."""
        self._record: Callable[[float, dict[str, str]], None]
        if kind == "seconds":
            self._record = _meter.create_histogram(
                self.name, "s", meaning, explicit_bucket_boundaries_advisory=BUCKETS
            ).record
        elif kind == "count":
            self._record = _meter.create_counter(self.name, description=meaning).add
        else:
            self._record = _meter.create_up_down_counter(self.name, description=meaning).add
        ALL.append(self)

    def add(self, amount: float, *values: str) -> None:
        """Record `amount`, with one value for each of the metric's labels."""
        self._record(amount, dict(zip(self.labels, values, strict=True)))
        if self.sink is not None:
            self.sink(amount, values)


DECISIONS = Metric("decisions", "count", "Decisions", "stage", "action", "status", "route", "key")
RULE_MATCHES = Metric("rule.matches", "count", "Decisions that a rule matched", "rule", "mode")
SHADOW_DECISIONS = Metric(
    "shadow.decisions", "count", "What shadow mode would have done", "stage", "action", "key"
)
SHADOW_DROPPED = Metric("shadow.dropped", "count", "Shadow checks that were not made")
ESCALATIONS = Metric("escalations", "count", "Times that judges were wanted", "reason")
VOTES = Metric("judge.votes", "count", "Verdicts", "judge", "verdict", "source")
DETECTOR_FAILURES = Metric(
    "detector.failures", "count", "Checks on which a detector failed", "detector", "reason"
)
JUDGE_FAILURES = Metric("judge.failures", "count", "Votes that failed", "judge", "reason")
DISAGREEMENTS = Metric(
    "judge.disagreements", "count", "Checks on which judges split, or left the encoder", "against"
)
JUDGE_TOKENS = Metric("judge.tokens", "count", "Tokens paid for", "judge", "direction")
JUDGE_COST = Metric("judge.cost.usd", "count", "Dollars spent on judges", "judge", "key")
DURATION = Metric("check.duration", "seconds", "Time taken, with the wait in a queue", "step")
QUEUE_DEPTH = Metric("queue.depth", "level", "Checks that wait or are in progress", "queue")
AUDIT_FAILURES = Metric("audit.failures", "count", "Writes to the audit log that failed")
AUDIT_LOST = Metric("audit.lost", "count", "Decisions that will never reach the audit log")
STORE_FAILURES = Metric("store.failures", "count", "Uses of the store that failed", "kept")
POLICY_RELOADS = Metric("policy.reloads", "count", "Policy files read again", "result")
REQUESTS = Metric("proxy.requests", "count", "Requests that the proxy answered", "status", "key")


@contextmanager
def waiting_in(queue: str) -> Iterator[None]:
    """Count one check in the named queue's depth until the block ends."""
    QUEUE_DEPTH.add(1, queue)
    try:
        yield
    finally:
        QUEUE_DEPTH.add(-1, queue)
