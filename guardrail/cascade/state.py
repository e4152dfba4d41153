"""What a check has gathered so far, and the decision that reports it."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Literal

from opentelemetry.context import get_current

from guardrail.cascade.context import CallContext
from guardrail.conversation.exchange import Exchange
from guardrail.decision import Coverage, Decision, Timings, derived_fields
from guardrail_policies.evaluation import evaluate
from guardrail_policies.evidence import Escalation, Evidence, Finding, NarrowVotes, Reading, Vote
from guardrail_policies.schema import Policy

_Models = tuple[Literal["encoder", "judges"], ...]
_ENCODER: _Models = ("encoder",)
_JUDGES: _Models = ("judges",)


def new_id() -> str:
    return os.urandom(12).hex()


class CheckState:
    findings: tuple[Finding, ...] = ()
    readings: Sequence[Reading] = ()
    history: Sequence[Reading] | None = None
    encoder: str | None = None
    encoder_failure: str | None = None
    unreadable: str | None = None
    escalation: tuple[Escalation, ...] = ()
    packet_digest: str | None = None
    votes: tuple[Vote, ...] = ()
    narrow_votes: tuple[NarrowVotes, ...] = ()
    quorum = 1
    panel_waived = False
    unwatched = False
    models: _Models = ()
    partial = False
    """It is of one piece of a stream."""

    def __init__(self, exchange: Exchange, origin: CallContext, seconds_spent: float = 0.0) -> None:
        self.start = self._last = time.perf_counter() - seconds_spent
        self._start_ns = time.time_ns() - int(seconds_spent * 1e9)
        self.laps: dict[str, tuple[float, float]] = {}
        self.voted_at: Mapping[str, float] = {}
        self.exchange = exchange
        self.origin = origin
        self.as_sent = exchange
        """What the findings refer to. The models read a request after its redactions."""
        self.trace = get_current() if origin.trace is None else origin.trace
        self.judged = exchange.judged()
        self.stages = tuple(dict.fromkeys(part.stage for part in self.judged))

    def offer(self, has_encoder: bool, has_judges: bool) -> None:
        """Note which models this check may ask, whether or not it comes to."""
        self.models = _ENCODER * has_encoder + _JUDGES * has_judges

    def lap(self, step: str) -> None:
        now = time.perf_counter()
        self.laps[step] = (self._last, now)
        self._last = now

    def unix_ns(self, moment: float) -> int:
        return self._start_ns + int((moment - self.start) * 1e9)

    def evidence(self) -> Evidence:
        return Evidence(
            stages=self.stages,
            findings=self.findings,
            readings=tuple(self.readings),
            encoder_failure=self.encoder_failure,
            unreadable=self.unreadable,
            votes=self.votes,
            narrow_votes=self.narrow_votes,
            tool_calls=self.as_sent.tool_calls(),
            quorum=self.quorum,
            panel_waived=self.panel_waived,
            unwatched=self.unwatched,
        )

    def decision(self, policy: Policy, policy_digest: str) -> Decision:
        evidence = self.evidence()
        outcome = evaluate(policy, evidence)
        laps = {**self.laps, "total": (self.start, time.perf_counter())}
        timings = {f"{name}_ms": round((b - a) * 1000, 3) for name, (a, b) in laps.items()}
        return Decision(
            **derived_fields(evidence, outcome),
            id=self.origin.call_id or new_id(),
            stage="response" if self.exchange.is_response else "request",
            escalation=self.escalation,
            coverage=self._coverage(outcome.degraded),
            policy_digest=policy_digest,
            packet_digest=self.packet_digest,
            encoder=self.encoder,
            timings=Timings(**timings),
        )

    def _coverage(self, degraded: bool) -> dict[str, Coverage]:
        coverage: dict[str, Coverage] = {}
        for message in self.exchange.messages:
            for part in message.parts:
                coverage[part.name] = "context"
            for name in message.skipped:
                coverage[name] = "skipped"
        for part, _ in self.exchange.scanned():
            coverage[part.name] = "checked"
        if degraded:
            coverage.update((part.name, "failed") for part in self.judged)
        return coverage
