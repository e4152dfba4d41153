"""One check, from top to bottom.

It is a generator that yields a future wherever it must wait, so the same code serves
`check`, `acheck`, `check_many` and live traffic.
"""

import copy

from guardrail._runtime.steps import Steps, wait_for
from guardrail.cascade.attribution import narrowed, narrower_views
from guardrail.cascade.context import CallContext
from guardrail.cascade.routing import escalation_reasons
from guardrail.cascade.rules import Findings, Rules
from guardrail.cascade.services import Services
from guardrail.cascade.state import CheckState
from guardrail.conversation.exchange import Exchange
from guardrail.decision import Decision
from guardrail.encoder.queue import EncoderError
from guardrail.judges.limits import BUDGET_SPENT
from guardrail.judges.packet import Packet
from guardrail.telemetry.decisions import count_decision
from guardrail.telemetry.metrics import waiting_in
from guardrail.telemetry.spans import trace_decision
from guardrail_policies.evaluation import harm_rules_for, is_settled, model_rules_for
from guardrail_policies.evidence import NarrowVotes, Vote
from guardrail_policies.schema import Policy


class Cascade:
    def __init__(self, policy: Policy, services: Services) -> None:
        services.refuse_missing_signals(policy)
        self.policy = policy
        self.policy_digest = policy.digest()
        self.rules = Rules(policy)
        self.services = services
        self.encoder = services.encoder
        self.panel = services.panel
        self.origin = CallContext()
        self._has_shadow = policy.has_shadow

    def serving(self, origin: CallContext) -> "Cascade":
        view = copy.copy(self)
        view.origin = origin
        return view

    def check(self, exchange: Exchange, admitted: bool = False) -> Steps[Decision]:
        """An `admitted` check is of an answer already paid for, so it is never refused."""
        state = yield from self.begin(exchange)
        return (yield from self.complete(state, admitted))

    def begin(
        self, exchange: Exchange, findings: Findings | None = None, scan_seconds: float = 0.0
    ) -> Steps[CheckState]:
        """The rules' evidence. A caller that has scanned already says how long that took."""
        state = CheckState(exchange, self.origin, scan_seconds)
        state.findings = (yield from self.rules.scan(exchange)) if findings is None else findings
        state.lap("rules")
        return state

    def complete(self, state: CheckState, admitted: bool = False) -> Steps[Decision]:
        if not admitted:
            self.services.refuse_if_audit_fails()
            self._admit_answer(state)
        self.offer_models(state)
        if not self.needs_models(state):
            return self.decide(state)
        if self._has_shadow and self.origin.in_path and self._only_shadow_needs_models(state):
            # The models cannot change the outcome, so traffic does not wait for them.
            state.unwatched = True
            meanwhile = state.decision(self.policy, self.policy_digest)
            size = sum(len(part.text) for turn in state.exchange.messages for part in turn.parts)
            queued = self.services.shadow.submit(self._watch(state), size)
            return meanwhile if queued else self.decide(state)
        yield from self.ask_encoder(state, admitted)
        yield from self._ask_judges(state, with_shadow=not self.origin.in_path, admitted=admitted)
        return self.decide(state)

    def offer_models(self, state: CheckState) -> None:
        state.offer(self.encoder is not None, self.panel is not None)

    def needs_models(self, state: CheckState) -> bool:
        """No model overturns a rule, so after a block none is asked."""
        blocked = bool(state.findings) and self.rules.outcome(state.findings).action == "block"
        return bool(state.judged) and not blocked

    def ask_encoder(self, state: CheckState, admitted: bool) -> Steps[None]:
        exchange = state.exchange
        routing = self.policy.routing
        multi_turn = exchange.context.multi_turn
        if self.encoder is not None:
            subjects = [
                (part.stage, exchange.subject(part, self.policy.signals_at(part.stage)))
                for part in state.judged
            ]
            reads_history = multi_turn and routing.multi_turn == "suspicious"
            earlier = exchange.earlier_turns() if reads_history else []
            try:
                with waiting_in("encoder"):
                    readings = yield from wait_for(self.encoder.read(subjects, earlier, admitted))
                state.encoder = self.encoder.name
                state.readings = [
                    reading.model_copy(update={"part": part.name}) if reading.signals else reading
                    for part, reading in zip(state.judged, readings, strict=False)
                ]
                state.history = readings[len(subjects) :] if reads_history else None
            except EncoderError as error:
                state.encoder_failure = str(error)
            state.lap("encoder")
        history = state.history or ()
        state.escalation = escalation_reasons(routing, state.readings, multi_turn, history)

    def _admit_answer(self, state: CheckState) -> None:
        """An answer is never refused, so one that will need the judges is shed as a request."""
        if self.panel is None or not self.origin.in_path or not self.needs_models(state):
            return
        multi_turn = state.as_sent.context.multi_turn and self.policy.routing.multi_turn == "always"
        is_judged = bool(harm_rules_for(self.policy.enforced_rules, ["response"]))
        if is_judged and (multi_turn or self.encoder is None):
            self.panel.refuse_if_full()

    def _ask_judges(
        self, state: CheckState, with_shadow: bool, admitted: bool = True
    ) -> Steps[None]:
        panel = self.panel
        policy = self.policy
        budget = self.origin.budget
        wanted = state.escalation or self.encoder is None
        if panel is None or not wanted or not harm_rules_for(policy.rules, state.stages):
            return
        packet = Packet.seal(state.exchange, policy.rubric)
        state.packet_digest = packet.digest
        state.quorum = panel.quorum
        known = state.evidence()
        views = narrower_views(policy, state.stages)
        payer = (self.origin.key, budget) if budget else None
        is_enforced = bool(harm_rules_for(policy.enforced_rules, state.stages))
        may_refuse = is_enforced and not admitted and not self.origin.in_batch

        def settled(votes: tuple[Vote, ...]) -> bool:
            # Where a second question may follow, these votes alone settle nothing.
            heard = known.model_copy(update={"votes": votes})
            return not views and is_settled(policy, heard, with_shadow)

        with waiting_in("judges"):
            asked = panel.ask(packet, settled, payer, may_refuse=may_refuse)
            state.votes, state.voted_at, state.panel_waived = yield from wait_for(asked)
            for view in views if any(vote.verdict == "harmful" for vote in state.votes) else ():
                narrow = Packet.seal(narrowed(state.exchange, view), policy.rubric)
                votes, _, _ = yield from wait_for(panel.ask(narrow, settled, payer))
                state.narrow_votes += (NarrowVotes(stages=view, votes=votes),)
        if self.origin.needs_whole_panel and any(v.failure == BUDGET_SPENT for v in state.votes):
            state.quorum = len(state.votes)
        state.lap("judges")

    def decide(self, state: CheckState) -> Decision:
        """Every decision that is acted on ends here, and is recorded."""
        decision = state.decision(self.policy, self.policy_digest)
        for log in self.services.logs:
            log.record(decision, state, self.policy)
        count_decision(decision, state)
        trace_decision(decision, state)
        return decision

    def _only_shadow_needs_models(self, state: CheckState) -> bool:
        modes = {rule.mode for rule in model_rules_for(self.policy.rules, state.stages)}
        return modes == {"shadow"}

    def _watch(self, state: CheckState) -> Steps[None]:
        try:
            yield from self.ask_encoder(state, admitted=False)
            state.unwatched = False
            yield from self._ask_judges(state, with_shadow=True)
        finally:
            self.decide(state)
