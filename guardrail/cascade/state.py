"""What a check has gathered so far, and the decision that reports it."""

import os
import time
from collections.abc import Mapping, Sequence

from opentelemetry.context import get_current

from guardrail.cascade.context import CallContext
from guardrail.cascade.rules import Screening
from guardrail.conversation.exchange import Exchange
from guardrail.decision import Coverage, Decision, Timings, derived_fields
from guardrail.telemetry.trail import Models, Timeline, Trail
from guardrail_policies.evaluation import evaluate
from guardrail_policies.evidence import (
    Escalation,
    Evidence,
    NarrowVotes,
    Reading,
    RubricVotes,
    TopicScore,
    Vote,
)
from guardrail_policies.schema import Policy


def new_id() -> str:
    """A random id for a call or a decision."""
    return os.urandom(12).hex()


class CheckState:
    """The evidence of one check. It starts with the rules', and each step adds its own."""

    readings: Sequence[Reading] = ()
    history: Sequence[Reading] | None = None
    encoder: str | None = None
    encoder_failure: str | None = None
    unreadable: str | None = None
    escalation: tuple[Escalation, ...] = ()
    packet_digest: str | None = None
    votes: tuple[Vote, ...] = ()
    narrow_votes: tuple[NarrowVotes, ...] = ()
    topics: tuple[TopicScore, ...] = ()
    rubric_votes: tuple[RubricVotes, ...] = ()
    owed_messages: tuple[str, ...] = ()
    language: str | None = None
    quorum = 1
    panel_waived = False
    unwatched = False
    models: Models = ()
    """Those that this check may ask, whether or not it comes to."""
    partial = False
    """It is of one piece of a stream."""

    def __init__(self, exchange: Exchange, context: CallContext, screening: Screening) -> None:
        self.exchange = exchange
        """What the models read. In a call's request, the rules' redactions are already made."""
        self.context = context
        self.screening = screening
        self.trace = get_current() if context.trace is None else context.trace
        self.timeline = Timeline(screening.seconds)
        self.timeline.lap("rules")
        self.judged = exchange.judged()
        self.stages = tuple(dict.fromkeys(part.stage for part in self.judged))
        # The judges see a call's whole conversation with its response, so its length alone
        # does not send the request to them as well.
        awaits_response = context.call_id is not None and not exchange.is_response
        self.multi_turn = exchange.context.multi_turn and not awaits_response

    def evidence(self) -> Evidence:
        """All that the policy decides on."""
        return Evidence(
            stages=self.stages,
            findings=self.screening.findings,
            detector_failures=self.screening.failures,
            readings=tuple(self.readings),
            encoder_failure=self.encoder_failure,
            unreadable=self.unreadable,
            votes=self.votes,
            narrow_votes=self.narrow_votes,
            topics=self.topics,
            rubric_votes=self.rubric_votes,
            owed_messages=self.owed_messages,
            language=self.language,
            tool_calls=self.screening.exchange.tool_calls(),
            quorum=self.quorum,
            panel_waived=self.panel_waived,
            unwatched=self.unwatched,
        )

    def decision(self, evidence: Evidence, policy: Policy, policy_digest: str) -> Decision:
        """Apply the policy to this check's evidence."""
        outcome = evaluate(policy, evidence)
        laps = {**self.timeline.laps, "total": (self.timeline.start, time.perf_counter())}
        timings = {
            f"{step}_ms": round((end - start) * 1000, 3) for step, (start, end) in laps.items()
        }
        return Decision(
            **derived_fields(evidence, outcome),
            id=self.context.call_id or new_id(),
            stage="response" if self.exchange.is_response else "request",
            escalation=self.escalation,
            coverage=self._coverage(outcome.degraded),
            policy_digest=policy_digest,
            packet_digest=self.packet_digest,
            encoder=self.encoder,
            timings=Timings(**timings),
        )

    def trail(self, evidence: Evidence, detectors: Mapping[str, str]) -> Trail:
        """What is recorded beside the decision."""
        return Trail(
            exchange=self.screening.exchange,
            evidence=evidence,
            timeline=self.timeline,
            trace=self.trace,
            key=self.context.key,
            models=self.models,
            detectors=detectors,
            multi_turn=self.multi_turn,
            history=self.history,
            partial=self.partial,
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
