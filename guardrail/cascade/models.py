"""The steps of a check that ask a model. Only the cascade calls them."""

from guardrail._runtime.steps import Steps, wait_for
from guardrail.cascade.attribution import narrowed, narrower_views
from guardrail.cascade.routing import escalation_reasons
from guardrail.cascade.services import Services
from guardrail.cascade.state import CheckState
from guardrail.encoder.queue import EncoderError
from guardrail.encoder.scorer import Wanted
from guardrail.judges.limits import BUDGET_SPENT
from guardrail.judges.packet import Packet
from guardrail.telemetry.metrics import waiting_in
from guardrail.telemetry.trail import Models
from guardrail_policies.evaluation import harm_rules_for, is_settled
from guardrail_policies.evidence import NarrowVotes, Vote
from guardrail_policies.schema import Policy


class ModelSteps:
    """Each step adds its evidence to the state that it is given."""

    def __init__(self, policy: Policy, services: Services) -> None:
        self._policy = policy
        self._encoder = services.encoder
        self._panel = services.panel
        self.available: Models = ()
        if self._encoder is not None:
            self.available += ("encoder",)
        if self._panel is not None:
            self.available += ("judges",)

    def score(self, state: CheckState, may_refuse: bool) -> Steps[None]:
        """Have the encoder read what is new, and note the reasons to go on to the judges."""
        routing = self._policy.routing
        if self._encoder is not None:
            reads_history = state.multi_turn and routing.multi_turn == "suspicious"
            new = [state.exchange.subject(part) for part in state.judged]
            earlier = state.exchange.earlier_turns() if reads_history else []
            signals = {stage: self._policy.signals_at(stage) for stage in state.stages}
            wanted = Wanted(signals, earlier_turns=len(earlier), may_refuse=may_refuse)
            try:
                with waiting_in("encoder"):
                    readings = yield from wait_for(self._encoder.score(new + earlier, wanted))
            except EncoderError as error:
                state.encoder_failure = str(error)
            else:
                state.encoder = self._encoder.name
                state.readings = [
                    reading.model_copy(update={"part": part.name}) if reading.signals else reading
                    for part, reading in zip(state.judged, readings, strict=False)
                ]
                state.history = readings[len(new) :] if reads_history else None
            state.timeline.lap("encoder")
        history = state.history or ()
        state.escalation = escalation_reasons(routing, state.readings, state.multi_turn, history)

    def refuse_if_answer_has_no_room(self, state: CheckState) -> None:
        """An answer is never refused, so one that will need the judges is shed as a request."""
        if self._panel is None or not harm_rules_for(self._policy.enforced_rules, ["response"]):
            return
        multi_turn = state.exchange.context.multi_turn
        if self._encoder is None or (multi_turn and self._policy.routing.multi_turn == "always"):
            self._panel.refuse_if_full()

    def judge(self, state: CheckState, may_refuse: bool) -> Steps[None]:
        """Ask the panel, if the check was escalated and some rule goes by its votes."""
        panel = self._panel
        policy = self._policy
        context = state.context
        is_escalated = bool(state.escalation) or self._encoder is None
        if panel is None or not is_escalated or not harm_rules_for(policy.rules, state.stages):
            return
        packet = Packet.seal(state.exchange, policy.rubric)
        state.packet_digest = packet.digest
        state.quorum = panel.quorum
        known = state.evidence()
        views = narrower_views(policy, state.stages)
        payer = (context.key, context.budget) if context.budget else None
        may_refuse = may_refuse and bool(harm_rules_for(policy.enforced_rules, state.stages))
        # Live traffic does not wait for votes that only a rule in shadow mode needs.
        with_shadow = not context.in_path

        def settled(votes: tuple[Vote, ...]) -> bool:
            # Where a second question may follow, these votes alone settle nothing.
            heard = known.model_copy(update={"votes": votes})
            return not views and is_settled(policy, heard, with_shadow)

        with waiting_in("judges"):
            result = yield from wait_for(panel.ask(packet, settled, payer, may_refuse))
            state.votes = result.votes
            state.panel_waived = result.waived
            state.timeline.voted_at = result.voted_at
            if any(vote.verdict == "harmful" for vote in state.votes):
                for view in views:
                    narrow = Packet.seal(narrowed(state.exchange, view), policy.rubric)
                    result = yield from wait_for(panel.ask(narrow, settled, payer))
                    state.narrow_votes += (NarrowVotes(stages=view, votes=result.votes),)
        if context.needs_whole_panel and any(v.failure == BUDGET_SPENT for v in state.votes):
            state.quorum = len(state.votes)
        state.timeline.lap("judges")
