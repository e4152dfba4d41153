"""One check, from top to bottom.

It is a generator that yields a future wherever it must wait, so the same code serves
`check`, `acheck` and `check_many`.
"""

import time
from collections.abc import Iterator

from guardrail.decision import Cost, Coverage, Decision, Timings, redaction_of
from guardrail.encoder.queue import EncoderError, EncoderQueue
from guardrail.exchange import Exchange
from guardrail.futures import Steps, in_thread, wait_for
from guardrail.judges.packet import Packet
from guardrail.judges.panel import Panel
from guardrail.routing import escalation_reasons
from guardrail_policies.evaluation import evaluate, model_rules_for
from guardrail_policies.evidence import Escalation, Evidence, Finding, Reading
from guardrail_policies.scanner import Scanner
from guardrail_policies.schema import TOOLS_RULE, Policy

# Longer text is scanned on another thread, so that an event loop is not held up.
_INLINE_SCAN_CHARACTERS = 20_000


class Cascade:
    def __init__(self, policy: Policy, encoder: EncoderQueue | None, panel: Panel | None) -> None:
        self.policy, self.encoder, self.panel = policy, encoder, panel
        self._policy_digest = policy.digest()
        self._scanner = Scanner(policy)

    def check(self, exchange: Exchange) -> Steps[Decision]:
        clock = _Clock()
        judged = exchange.judged()
        stages = tuple(dict.fromkeys(part.stage for part, _ in judged))
        if exchange.characters <= _INLINE_SCAN_CHARACTERS:
            findings = tuple(self._findings(exchange))
        else:
            findings = yield from wait_for(in_thread(lambda: tuple(self._findings(exchange))))
        evidence = Evidence(stages=stages, findings=findings)
        clock.lap("rules_ms")
        # No model overturns a rule, so after a block none is asked.
        if not judged or (findings and self._blocks(findings)):
            return self._decide(exchange, evidence, (), None, clock)

        routing, multi_turn = self.policy.routing, exchange.is_multi_turn
        history: list[Reading] = []
        if self.encoder is not None:
            reads_history = multi_turn and routing.multi_turn == "suspicious"
            earlier = exchange.earlier_turns() if reads_history else []
            try:
                readings = yield from wait_for(
                    self.encoder.read([(part.stage, subject) for part, subject in judged], earlier)
                )
            except EncoderError as error:
                evidence = evidence.model_copy(update={"encoder_failure": str(error)})
            else:
                history = readings[len(judged) :]
                evidence = evidence.model_copy(update={"readings": tuple(readings[: len(judged)])})
            clock.lap("encoder_ms")

        escalation = escalation_reasons(routing, evidence.readings, multi_turn, history)
        packet_digest = None
        wanted = bool(escalation) or self.encoder is None
        if self.panel is not None and wanted and model_rules_for(self.policy, stages):
            packet = Packet.seal(exchange, self.policy.rubric)
            packet_digest = packet.digest
            votes = yield from wait_for(self.panel.ask(packet))
            evidence = evidence.model_copy(update={"votes": votes, "quorum": self.panel.quorum})
            clock.lap("judges_ms")
        return self._decide(exchange, evidence, escalation, packet_digest, clock)

    def _findings(self, exchange: Exchange) -> Iterator[Finding]:
        allowed = self.policy.allowed_tools
        for part, old in exchange.scanned():
            where = {"part": part.name, "in_history": old, "editable": part.editable}
            if (
                part.tool is not None
                and allowed is not None
                and not old
                and part.tool not in allowed
            ):
                yield Finding(rule=TOOLS_RULE, part=part.name, start=0, end=len(part.text))
            for rule, start, end in self._scanner.scan(part.text, part.stage):
                yield Finding.model_validate({"rule": rule, "start": start, "end": end, **where})

    def _blocks(self, findings: tuple[Finding, ...]) -> bool:
        return evaluate(self.policy, Evidence(findings=findings)).action == "block"

    def _decide(
        self,
        exchange: Exchange,
        evidence: Evidence,
        escalation: tuple[Escalation, ...],
        packet_digest: str | None,
        clock: "_Clock",
    ) -> Decision:
        outcome = evaluate(self.policy, evidence)
        worst = max(evidence.readings, key=lambda reading: reading.score, default=None)
        votes = evidence.votes
        failures = [f"encoder: {evidence.encoder_failure}"] if evidence.encoder_failure else []
        failures += [f"judge {vote.judge}: {vote.failure}" for vote in votes if vote.failure]
        return Decision(
            action=outcome.action,
            status="degraded" if outcome.degraded else "ok",
            route="judges" if any(v.verdict for v in votes) else "encoder" if worst else "rules",
            score=worst.score if worst else None,
            agreement=worst.agreement if worst else None,
            escalation=escalation,
            rules=outcome.rules,
            matched=outcome.matched,
            categories=worst.categories if worst else {},
            votes=votes,
            coverage=_coverage(exchange, outcome.degraded),
            failures=tuple(failures),
            refusal=outcome.refusal,
            redactions=tuple(redaction_of(*edit) for edit in outcome.edits),
            policy_digest=self._policy_digest,
            packet_digest=packet_digest,
            encoder=self.encoder.name if self.encoder and worst else None,
            timings=clock.timings(),
            cost=Cost(
                input_tokens=sum(vote.input_tokens for vote in votes),
                output_tokens=sum(vote.output_tokens for vote in votes),
                usd=sum(vote.cost_usd for vote in votes),
            ),
        )


def _coverage(exchange: Exchange, degraded: bool) -> dict[str, Coverage]:
    coverage: dict[str, Coverage] = {}
    for message in exchange.messages:
        coverage.update((part.name, "context") for part in message.parts)
        coverage.update((name, "skipped") for name in message.skipped)
    coverage.update((part.name, "checked") for part, _ in exchange.scanned())
    if degraded:
        coverage.update((part.name, "failed") for part, _ in exchange.judged())
    return coverage


class _Clock:
    def __init__(self) -> None:
        self._start = self._last = time.perf_counter()
        self._laps: dict[str, float] = {}

    def lap(self, name: str) -> None:
        now = time.perf_counter()
        self._laps[name], self._last = round((now - self._last) * 1000, 3), now

    def timings(self) -> Timings:
        return Timings(**self._laps, total_ms=round((time.perf_counter() - self._start) * 1000, 3))
