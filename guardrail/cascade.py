"""One check, from top to bottom.

It is a generator that yields a future wherever it must wait, so the same code serves
`check`, `acheck`, `check_many` and live traffic.
"""

from collections.abc import Iterator
from typing import Literal

from guardrail.decision import Decision
from guardrail.draft import Draft
from guardrail.encoder.queue import EncoderError, EncoderQueue
from guardrail.exchange import Exchange
from guardrail.futures import Steps, in_thread, wait_for
from guardrail.judges.packet import Packet
from guardrail.judges.panel import Panel
from guardrail.parts import Part
from guardrail.routing import escalation_reasons
from guardrail_policies.evaluation import Outcome, evaluate, is_settled, model_rules_for
from guardrail_policies.evidence import Evidence, Finding, Reading
from guardrail_policies.scanner import Scanner, reach
from guardrail_policies.schema import TOOLS_RULE, Policy

Findings = tuple[Finding, ...]

# Longer text is scanned on another thread, so that an event loop is not held up.
_INLINE_SCAN_CHARACTERS = 20_000


class Cascade:
    def __init__(self, policy: Policy, encoder: EncoderQueue | None, panel: Panel | None) -> None:
        self.policy, self.encoder, self.panel = policy, encoder, panel
        self._policy_digest = policy.digest()
        self._scanner = Scanner(policy)
        self.reach = reach(policy)

    def check(
        self,
        exchange: Exchange,
        *,
        findings: Findings | None = None,
        up_to: Literal["rules", "encoder", "judges"] = "judges",
        admitted: bool = False,
    ) -> Steps[Decision]:
        """An `admitted` check is of an answer already paid for: a full queue does not refuse it."""
        draft = Draft(exchange)
        draft.findings = (yield from self.scan(exchange)) if findings is None else findings
        draft.lap("rules_ms")
        # No model overturns a rule, so after a block none is asked.
        blocked = bool(draft.findings) and self.by_rules(draft.findings).action == "block"
        if blocked or up_to == "rules" or not draft.judged:
            return self.decide(draft)

        routing, multi_turn = self.policy.routing, exchange.context.multi_turn
        history: list[Reading] = []
        if self.encoder is not None:
            subjects = [(part.stage, exchange.subject(part)) for part in draft.judged]
            reads_history = multi_turn and routing.multi_turn == "suspicious"
            earlier = exchange.earlier_turns() if reads_history else []
            try:
                readings = yield from wait_for(self.encoder.read(subjects, earlier, admitted))
                draft.readings, history = readings[: len(subjects)], readings[len(subjects) :]
                draft.encoder = self.encoder.name
            except EncoderError as error:
                draft.encoder_failure = str(error)
            draft.lap("encoder_ms")

        draft.escalation = escalation_reasons(routing, draft.readings, multi_turn, history)
        wanted = up_to == "judges" and (draft.escalation or self.encoder is None)
        if self.panel is not None and wanted and model_rules_for(self.policy, draft.stages):
            packet = Packet.seal(exchange, self.policy.rubric)
            draft.packet_digest, draft.quorum = packet.digest, self.panel.quorum
            known = draft.evidence()
            asked = self.panel.ask(
                packet,
                lambda votes: is_settled(self.policy, known.model_copy(update={"votes": votes})),
            )
            draft.votes = yield from wait_for(asked)
            draft.panel_waived = self.panel.is_waived(draft.votes)
            draft.lap("judges_ms")
        return self.decide(draft)

    def scan(self, exchange: Exchange) -> Steps[Findings]:
        if exchange.characters <= _INLINE_SCAN_CHARACTERS:
            return tuple(self._findings(exchange))
        return (yield from wait_for(in_thread(lambda: tuple(self._findings(exchange)))))

    def by_rules(self, findings: Findings) -> Outcome:
        return evaluate(self.policy, Evidence(findings=findings))

    def decide(self, draft: Draft) -> Decision:
        return draft.decision(evaluate(self.policy, draft.evidence()), self._policy_digest)

    def _findings(self, exchange: Exchange) -> Iterator[Finding]:
        allowed = self.policy.allowed_tools
        for part, old in exchange.scanned():
            if (
                allowed is not None
                and part.tool is not None
                and not old
                and part.tool not in allowed
            ):
                yield Finding(rule=TOOLS_RULE, part=part.name, start=0, end=len(part.text))
            for rule, start, end in self._matches(part):
                yield Finding(
                    rule=rule,
                    part=part.name,
                    start=start,
                    end=end,
                    in_history=old,
                    editable=part.editable,
                )

    def _matches(self, part: Part) -> list[tuple[str, int, int]]:
        """Fields are read joined and apart, since joining can hide where a word starts."""
        matches = list(self._scanner.scan(part.text, part.stage))
        offset = 0
        for field in part.fields if len(part.fields) > 1 and not part.rules_only else ():
            text = field.text()
            own = self._scanner.scan(text, part.stage)
            matches += [(rule, start + offset, end + offset) for rule, start, end in own]
            offset += len(text)
        return list(dict.fromkeys(matches))
