"""The order of a check, behind three verbs: `screen`, `check` and `check_segment`.

Each is a generator that yields a future wherever it must wait, so the same code serves
sync, async and batch callers.
"""

from dataclasses import replace
from functools import partial

from guardrail._runtime.steps import Steps
from guardrail.cascade.blocked_turns import BlockedTurns, parts_at_fault
from guardrail.cascade.context import CallContext
from guardrail.cascade.models import ModelSteps
from guardrail.cascade.rules import Rules, Screening
from guardrail.cascade.segment import Advice, Segment, Window, settled_findings
from guardrail.cascade.services import Services
from guardrail.cascade.state import CheckState
from guardrail.conversation.exchange import Exchange
from guardrail.decision import Decision
from guardrail.telemetry.decisions import count_decision
from guardrail.telemetry.spans import trace_decision
from guardrail_policies.evaluation import Outcome, evaluate, model_rules_for
from guardrail_policies.languages import language_of
from guardrail_policies.schema import Policy

_SHORT_TURN = 25


class Cascade:
    """Checks exchanges under one policy. It keeps nothing of a check, so callers share it."""

    def __init__(self, policy: Policy, services: Services) -> None:
        services.refuse_unmet_needs(policy)
        self.policy = policy
        self.policy_digest = policy.digest()
        self.services = services
        self.active_policy = policy.for_signals(services.signals)
        """Without the optional rules whose signal the encoder does not give."""
        self._rules = Rules(self.active_policy, services.detectors, services.encoder)
        self._models = ModelSteps(self.active_policy, services)
        self._topic_rules = {rule.id for rule in policy.rules if rule.match.examples}
        self._has_shadow = policy.has_shadow
        self._languages = policy.languages
        self._message_rules = [rule for rule in self.active_policy.enforced_rules if rule.message]
        self.lookahead_characters = self._rules.lookahead_characters
        """How much text after a segment `check_segment` must be shown."""

    def screen(self, exchange: Exchange, context: CallContext) -> Steps[Screening]:
        """Run the rules alone, and record nothing. `check` can go on from the result."""
        if exchange.is_response or not context.in_path:
            return (yield from self._rules.screen(exchange, context))
        self.services.refuse_if_audit_fails()
        screening = yield from self._rules.screen(exchange, context)
        turns = BlockedTurns(self.services.ledger, exchange, context.key)
        earlier = yield from turns.earlier()
        removed = {finding.part for finding in earlier}
        rest = (finding for finding in screening.findings if finding.part not in removed)
        return replace(screening, findings=(*earlier, *rest), blocked_turns=turns)

    def check(
        self,
        exchange: Exchange,
        context: CallContext,
        screening: Screening | None = None,
        ask_models: bool = True,
        is_piece: bool = False,
    ) -> Steps[Decision]:
        """Run the rules, the encoder and the judges, then decide and record.

        With a `screening` the rules are not run again, and `exchange` may have its redactions.
        `is_piece` says that the exchange holds only one piece of a stream, which ends with it.
        """
        if screening is None:
            screening = yield from self.screen(exchange, context)
        state = CheckState(exchange, context, screening)
        state.partial = is_piece
        if self._message_rules and ask_models and (turn := exchange.turn_behind_tools()):
            state.owed_messages = yield from self._messages_owed(turn, context)
        if ask_models:
            decision = yield from self._decide_with_models(state)
        else:
            decision = self._decide(state)
        if screening.blocked_turns is not None and (ask_models or decision.blocked):
            blamed = parts_at_fault(decision, screening.findings, state.judged, state.readings)
            yield from screening.blocked_turns.learn(decision, blamed)
        return decision

    def check_segment(
        self, exchange: Exchange, context: CallContext, window: Window, ask_encoder: bool
    ) -> Steps[Segment]:
        """Check one piece of a streamed answer. Judges are only ever asked about the whole."""
        # A match in shadow mode must not move the window's end, which would hold text back.
        screening = yield from self._rules.scan(exchange, context, with_shadow=False)
        findings, end = settled_findings(screening.findings, window)
        state = CheckState(exchange, context, replace(screening, findings=findings))
        state.models = self._models.available
        state.partial = True
        if ask_encoder and self._needs_models(state):
            yield from self._models.score(state, may_refuse=False)
        outcome = evaluate(self.policy, state.evidence())
        advice = self._advice(state, outcome)
        conclude = partial(self._decide, state)
        return Segment(advice, end, outcome.redactions, screening.failures, conclude)

    def record_unreadable(self, exchange: Exchange, context: CallContext, reason: str) -> Decision:
        """Block an answer on which no check can be made."""
        state = CheckState(exchange, context, Screening(exchange, self.policy))
        state.unreadable = reason
        return self._decide(state)

    def _decide_with_models(self, state: CheckState) -> Steps[Decision]:
        context = state.context
        is_paid_for = context.has_paid_for(state.exchange)
        if not is_paid_for:
            self.services.refuse_if_audit_fails()
        state.models = self._models.available
        if not self._needs_models(state):
            return self._decide(state)
        if context.in_path and not is_paid_for:
            self._models.refuse_if_answer_has_no_room(state)
        if context.in_path and self._only_shadow_needs_models(state):
            return self._decide_ahead_of_models(state)
        may_refuse = not is_paid_for and not context.in_batch
        yield from self._models.score(state, may_refuse)
        yield from self._models.judge(state, may_refuse)
        return self._decide(state)

    def _messages_owed(self, turn: Exchange, context: CallContext) -> Steps[tuple[str, ...]]:
        """A message goes with the answer that ends a tool loop, so its turn is read again."""
        state = CheckState(turn, context, (yield from self._rules.scan(turn, context)))
        if model_rules_for(self._message_rules, state.stages):
            yield from self._models.score(state, may_refuse=False)
        matched = evaluate(self.policy, state.evidence()).matched
        return tuple(rule.id for rule in self._message_rules if rule.id in matched)

    def _needs_models(self, state: CheckState) -> bool:
        """No model overturns a rule, so after a block none is asked."""
        return bool(state.judged) and state.screening.outcome().action != "block"

    def _only_shadow_needs_models(self, state: CheckState) -> bool:
        if not self._has_shadow:
            return False
        modes = {rule.mode for rule in model_rules_for(self.active_policy.rules, state.stages)}
        return modes == {"shadow"}

    def _decide_ahead_of_models(self, state: CheckState) -> Decision:
        """The models cannot change the outcome, so traffic does not wait for them."""
        state.unwatched = True
        self._note_language(state)
        meanwhile = state.decision(state.evidence(), self.policy, self.policy_digest)
        size = sum(len(part.text) for turn in state.exchange.messages for part in turn.parts)
        is_queued = self.services.shadow.submit(self._watch(state), size)
        return meanwhile if is_queued else self._decide(state)

    def _watch(self, state: CheckState) -> Steps[None]:
        state.context = replace(state.context, in_path=False)
        try:
            yield from self._models.score(state, may_refuse=True)
            state.unwatched = False
            yield from self._models.judge(state, may_refuse=False)
        finally:
            self._decide(state)

    def _advice(self, state: CheckState, outcome: Outcome) -> Advice:
        reasons = set(state.escalation)
        has_judges = self.services.panel is not None
        if outcome.action == "block":
            # A doubtful beginning is held, not blocked: the whole text may read otherwise.
            is_doubtful = not reasons.isdisjoint({"uncertain", "low_agreement"})
            is_doubtful |= self._topic_rules.issuperset(outcome.rules)
            is_doubtful |= bool(self.policy.known_safe and state.readings)
            return Advice.HOLD if is_doubtful or (has_judges and reasons) else Advice.BLOCK
        if self.policy.streaming == "eager":
            reasons.discard("multi_turn")
        awaits_judges = has_judges and bool(reasons)
        return Advice.HOLD if awaits_judges or state.screening.failures else Advice.RELEASE

    def _note_language(self, state: CheckState) -> None:
        """That of the user's latest turn. A short one is read with those before it."""
        if self._languages:
            context = state.exchange.context
            asked = context.request
            if len(asked) < _SHORT_TURN:
                asked = f"{context.earlier_requests} {asked}"
            texts = [asked, *(part.text for part in state.judged[:1])]
            state.language = language_of(texts, self._languages)

    def _decide(self, state: CheckState) -> Decision:
        """Every decision that is acted on ends here, and is recorded."""
        self._note_language(state)
        evidence = state.evidence()
        decision = state.decision(evidence, self.policy, self.policy_digest)
        trail = state.trail(evidence, self._rules.detector_versions)
        for log in self.services.logs:
            log.record(decision, trail, self.policy)
        count_decision(decision, trail)
        trace_decision(decision, trail)
        return decision
