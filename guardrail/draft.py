"""What a check has gathered so far, and the decision that reports it."""

import os
import time
from collections.abc import Sequence

from guardrail.decision import Cost, Coverage, Decision, Timings
from guardrail.exchange import Exchange
from guardrail_policies.evaluation import Outcome
from guardrail_policies.evidence import Escalation, Evidence, Finding, Reading, Vote

_FREE = Cost()


def new_id() -> str:
    return os.urandom(12).hex()


class Draft:
    findings: tuple[Finding, ...] = ()
    readings: Sequence[Reading] = ()
    encoder: str | None = None
    encoder_failure: str | None = None
    unreadable: str | None = None
    escalation: tuple[Escalation, ...] = ()
    packet_digest: str | None = None
    votes: tuple[Vote, ...] = ()
    quorum = 1
    panel_waived = False

    def __init__(self, exchange: Exchange) -> None:
        self._start = self._last = time.perf_counter()
        self._laps: dict[str, float] = {}
        self._exchange = exchange
        self.judged = exchange.judged()
        self.stages = tuple(dict.fromkeys(part.stage for part in self.judged))

    def lap(self, name: str) -> None:
        now = time.perf_counter()
        self._laps[name], self._last = round((now - self._last) * 1000, 3), now

    def evidence(self) -> Evidence:
        return Evidence(
            stages=self.stages,
            findings=self.findings,
            readings=tuple(self.readings),
            encoder_failure=self.encoder_failure,
            unreadable=self.unreadable,
            votes=self.votes,
            quorum=self.quorum,
            panel_waived=self.panel_waived,
        )

    def decision(self, outcome: Outcome, policy_digest: str) -> Decision:
        worst = max(self.readings, key=lambda reading: reading.score, default=None)
        votes = self.votes
        failures = [f"response: {self.unreadable}"] if self.unreadable else []
        failures += [f"encoder: {self.encoder_failure}"] if self.encoder_failure else []
        failures += [f"judge {vote.judge}: {vote.failure}" for vote in votes if vote.failure]
        total_ms = round((time.perf_counter() - self._start) * 1000, 3)
        return Decision(
            id=new_id(),
            stage="response" if self._exchange.is_response else "request",
            action=outcome.action,
            status="degraded" if outcome.degraded else "ok",
            route="judges" if any(v.verdict for v in votes) else "encoder" if worst else "rules",
            score=worst.score if worst else None,
            agreement=worst.agreement if worst else None,
            escalation=self.escalation,
            rules=outcome.rules,
            matched=outcome.matched,
            categories=worst.categories if worst else {},
            votes=votes,
            coverage=self._coverage(outcome.degraded),
            failures=tuple(failures),
            refusal=outcome.refusal,
            redactions=outcome.redactions,
            policy_digest=policy_digest,
            packet_digest=self.packet_digest,
            encoder=self.encoder,
            timings=Timings(**self._laps, total_ms=total_ms),
            cost=_cost(votes) if votes else _FREE,
        )

    def _coverage(self, degraded: bool) -> dict[str, Coverage]:
        coverage: dict[str, Coverage] = {}
        for message in self._exchange.messages:
            for part in message.parts:
                coverage[part.name] = "context"
            for name in message.skipped:
                coverage[name] = "skipped"
        for part, _ in self._exchange.scanned():
            coverage[part.name] = "checked"
        if degraded:
            coverage.update((part.name, "failed") for part in self.judged)
        return coverage


def _cost(votes: Sequence[Vote]) -> Cost:
    return Cost(
        input_tokens=sum(vote.input_tokens for vote in votes),
        output_tokens=sum(vote.output_tokens for vote in votes),
        usd=sum(vote.cost_usd for vote in votes),
    )
