"""One check, from top to bottom.

It is a generator that yields a future wherever it must wait, so the same code serves
`check`, `acheck`, `check_many` and live traffic.
"""

import copy

from guardrail.attribution import narrowed, narrower_views
from guardrail.decision import Decision
from guardrail.draft import Draft
from guardrail.encoder.queue import EncoderError
from guardrail.exchange import Exchange
from guardrail.futures import Steps, wait_for
from guardrail.judges.limits import BUDGET_SPENT
from guardrail.judges.packet import Packet
from guardrail.origin import Origin
from guardrail.routing import escalation_reasons
from guardrail.rules import Findings, Rules
from guardrail.stages import Stages
from guardrail.telemetry.decisions import count_decision
from guardrail.telemetry.metrics import waiting_in
from guardrail.telemetry.spans import trace_decision
from guardrail_policies.evaluation import harm_rules_for, is_settled, model_rules_for
from guardrail_policies.evidence import NarrowVotes, Vote
from guardrail_policies.schema import Policy


class Cascade:
    def __init__(self, policy: Policy, stages: Stages) -> None:
        stages.refuse_missing_signals(policy)
        self.policy, self.policy_digest, self.rules = policy, policy.digest(), Rules(policy)
        self.stages, self.encoder, self.panel = stages, stages.encoder, stages.panel
        self.origin, self._has_shadow = Origin(), policy.has_shadow

    def serving(self, origin: Origin) -> "Cascade":
        view = copy.copy(self)
        view.origin = origin
        return view

    def check(self, exchange: Exchange, admitted: bool = False) -> Steps[Decision]:
        """An `admitted` check is of an answer already paid for, so it is never refused."""
        draft = yield from self.begin(exchange)
        return (yield from self.complete(draft, admitted))

    def begin(
        self, exchange: Exchange, findings: Findings | None = None, scan_seconds: float = 0.0
    ) -> Steps[Draft]:
        """The rules' evidence. A caller that has scanned already says how long that took."""
        draft = Draft(exchange, self.origin, scan_seconds)
        draft.findings = (yield from self.rules.scan(exchange)) if findings is None else findings
        draft.lap("rules")
        return draft

    def complete(self, draft: Draft, admitted: bool = False) -> Steps[Decision]:
        if not admitted:
            self.stages.admit()
            self._admit_answer(draft)
        self.offer_models(draft)
        if not self.needs_models(draft):
            return self.decide(draft)
        if self._has_shadow and self.origin.in_path and self._only_shadow_needs_models(draft):
            # The models cannot change the outcome, so traffic does not wait for them.
            draft.unwatched = True
            meanwhile = draft.decision(self.policy, self.policy_digest)
            size = sum(len(part.text) for turn in draft.exchange.messages for part in turn.parts)
            queued = self.stages.shadow.submit(self._watch(draft), size)
            return meanwhile if queued else self.decide(draft)
        yield from self.ask_encoder(draft, admitted)
        yield from self._ask_judges(draft, with_shadow=not self.origin.in_path, admitted=admitted)
        return self.decide(draft)

    def offer_models(self, draft: Draft) -> None:
        draft.offer(self.encoder is not None, self.panel is not None)

    def needs_models(self, draft: Draft) -> bool:
        """No model overturns a rule, so after a block none is asked."""
        blocked = bool(draft.findings) and self.rules.outcome(draft.findings).action == "block"
        return bool(draft.judged) and not blocked

    def ask_encoder(self, draft: Draft, admitted: bool) -> Steps[None]:
        exchange, routing = draft.exchange, self.policy.routing
        multi_turn = exchange.context.multi_turn
        if self.encoder is not None:
            subjects = [
                (part.stage, exchange.subject(part, self.policy.signals_at(part.stage)))
                for part in draft.judged
            ]
            reads_history = multi_turn and routing.multi_turn == "suspicious"
            earlier = exchange.earlier_turns() if reads_history else []
            try:
                with waiting_in("encoder"):
                    readings = yield from wait_for(self.encoder.read(subjects, earlier, admitted))
                draft.encoder = self.encoder.name
                draft.readings = [
                    reading.model_copy(update={"part": part.name}) if reading.signals else reading
                    for part, reading in zip(draft.judged, readings, strict=False)
                ]
                draft.history = readings[len(subjects) :] if reads_history else None
            except EncoderError as error:
                draft.encoder_failure = str(error)
            draft.lap("encoder")
        history = draft.history or ()
        draft.escalation = escalation_reasons(routing, draft.readings, multi_turn, history)

    def _admit_answer(self, draft: Draft) -> None:
        """An answer is never refused, so one that will need the judges is shed as a request."""
        if self.panel is None or not self.origin.in_path or not self.needs_models(draft):
            return
        multi_turn = draft.as_sent.context.multi_turn and self.policy.routing.multi_turn == "always"
        is_judged = bool(harm_rules_for(self.policy.enforced_rules, ["response"]))
        if is_judged and (multi_turn or self.encoder is None):
            self.panel.admit()

    def _ask_judges(self, draft: Draft, with_shadow: bool, admitted: bool = True) -> Steps[None]:
        panel, policy, budget = self.panel, self.policy, self.origin.budget
        wanted = draft.escalation or self.encoder is None
        if panel is None or not wanted or not harm_rules_for(policy.rules, draft.stages):
            return
        packet = Packet.seal(draft.exchange, policy.rubric)
        draft.packet_digest, draft.quorum = packet.digest, panel.quorum
        known = draft.evidence()
        views = narrower_views(policy, draft.stages)
        payer = (self.origin.key, budget) if budget else None
        is_enforced = bool(harm_rules_for(policy.enforced_rules, draft.stages))
        may_refuse = is_enforced and not admitted and not self.origin.in_batch

        def settled(votes: tuple[Vote, ...]) -> bool:
            # Where a second question may follow, these votes alone settle nothing.
            heard = known.model_copy(update={"votes": votes})
            return not views and is_settled(policy, heard, with_shadow)

        with waiting_in("judges"):
            asked = panel.ask(packet, settled, payer, may_refuse=may_refuse)
            draft.votes, draft.voted_at, draft.panel_waived = yield from wait_for(asked)
            for view in views if any(vote.verdict == "harmful" for vote in draft.votes) else ():
                narrow = Packet.seal(narrowed(draft.exchange, view), policy.rubric)
                votes, _, _ = yield from wait_for(panel.ask(narrow, settled, payer))
                draft.narrow_votes += (NarrowVotes(stages=view, votes=votes),)
        if self.origin.needs_whole_panel and any(v.failure == BUDGET_SPENT for v in draft.votes):
            draft.quorum = len(draft.votes)
        draft.lap("judges")

    def decide(self, draft: Draft) -> Decision:
        """Every decision that is acted on ends here, and is recorded."""
        decision = draft.decision(self.policy, self.policy_digest)
        for log in self.stages.logs:
            log.record(decision, draft, self.policy)
        count_decision(decision, draft)
        trace_decision(decision, draft)
        return decision

    def _only_shadow_needs_models(self, draft: Draft) -> bool:
        modes = {rule.mode for rule in model_rules_for(self.policy.rules, draft.stages)}
        return modes == {"shadow"}

    def _watch(self, draft: Draft) -> Steps[None]:
        try:
            yield from self.ask_encoder(draft, admitted=False)
            draft.unwatched = False
            yield from self._ask_judges(draft, with_shadow=True)
        finally:
            self.decide(draft)
