"""How a decision came about: what the audit log, the metrics and the spans take from a check."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from opentelemetry.context import Context

from guardrail.conversation.exchange import Exchange
from guardrail_policies.evidence import Evidence, Reading

Models = tuple[Literal["encoder", "judges"], ...]


class Timeline:
    """When each step of a check began and ended, on the performance counter."""

    def __init__(self, seconds_spent: float = 0.0) -> None:
        self.start = time.perf_counter() - seconds_spent
        self.laps: dict[str, tuple[float, float]] = {}
        self.voted_at: Mapping[str, float] = {}
        self._start_ns = time.time_ns() - int(seconds_spent * 1e9)
        self._last = self.start

    def lap(self, step: str) -> None:
        """Note that `step` has just ended."""
        now = time.perf_counter()
        self.laps[step] = self._last, now
        self._last = now

    def unix_ns(self, moment: float) -> int:
        """A moment of the performance counter on the Unix clock."""
        return self._start_ns + int((moment - self.start) * 1e9)


@dataclass(frozen=True, slots=True)
class Trail:
    """All that is recorded of a check besides its decision."""

    exchange: Exchange
    """As it was sent, before any redaction."""
    evidence: Evidence
    timeline: Timeline
    trace: Context
    key: str | None
    models: Models
    """Those that the check could have asked."""
    detectors: Mapping[str, str]
    """The version of each user's detector that the policy names."""
    multi_turn: bool
    history: Sequence[Reading] | None
    partial: bool
    """The evidence is of one piece of a stream."""
