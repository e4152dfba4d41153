"""The steps of a check that ask a model. Only the cascade calls them."""

from collections.abc import Iterator

from guardrail._runtime.steps import Steps, wait_for
from guardrail.cascade.attribution import narrowed, narrower_views
from guardrail.cascade.routing import escalation_reasons
from guardrail.cascade.rubrics import asking_rubrics
from guardrail.cascade.services import Services
from guardrail.cascade.state import CheckState
from guardrail.cascade.topics import TopicRules
from guardrail.encoder.queue import EncoderError
from guardrail.encoder.scorer import Scorer, Wanted
from guardrail.judges.limits import BUDGET_SPENT
from guardrail.judges.packet import Packet
from guardrail.judges.panel import Panel
from guardrail.telemetry.metrics import waiting_in
from guardrail.telemetry.trail import Models
from guardrail_policies.evaluation import harm_rules_for, is_settled, model_rules_for
from guardrail_policies.evidence import NarrowVotes, Reading, Vote
from guardrail_policies.known_safe import listed_as
from guardrail_policies.schema import Policy


class ModelSteps:
    """Each step adds its evidence to the state that it is given."""

    def __init__(self, policy: Policy, services: Services) -> None:
        self._policy = policy
        self._encoder = services.encoder
        self._panel = services.panel
        has_topics = any(rule.match.examples for rule in policy.rules)
        self._topics = TopicRules(policy, services.topics.open()) if has_topics else None
        self.available: Models = ()
        if self._encoder is not None:
            self.available += ("encoder",)
        if self._panel is not None:
            self.available += ("judges",)

    def score(self, state: CheckState, may_refuse: bool) -> Steps[None]:
        """Have the encoder read what is new, and note the reasons to go on to the judges."""
        if self._encoder is not None or self._topics is not None:
            try:
                with waiting_in("encoder"):
                    if self._encoder is not None:
                        yield from self._read(self._encoder, state, may_refuse)
                    if self._topics is not None:
                        state.topics = yield from self._topics.scores(state, may_refuse)
            except EncoderError as error:
                state.encoder_failure = str(error)
            state.timeline.lap("encoder")
        routing = self._policy.routing
        history = state.history or ()
        state.escalation = escalation_reasons(routing, state.readings, state.multi_turn, history)

    def _read(self, encoder: Scorer, state: CheckState, may_refuse: bool) -> Steps[None]:
        reads_history = state.multi_turn and self._policy.routing.multi_turn == "suspicious"
        screened = state.screening.readings
        unread = [part for part in state.judged if not screened or part not in screened]
        new = [state.exchange.subject(part) for part in unread]
        earlier = state.exchange.earlier_turns() if reads_history else []
        signals = {stage: self._policy.signals_at(stage) for stage in state.stages}
        wanted = Wanted(signals, earlier_turns=len(earlier), may_refuse=may_refuse)
        readings: list[Reading] = []
        if new or earlier:
            readings = yield from wait_for(encoder.score(new + earlier, wanted))
        fresh = iter(readings)
        before_cuts = {part.name: reading.signals for part, reading in screened.items()}
        gathered = []
        for part in state.judged:
            reading = screened[part] if screened and part in screened else next(fresh)
            # A signal is of the text as it came, also where its passage has since been cut.
            if own := before_cuts.get(part.name, reading.signals):
                reading = reading.model_copy(update={"signals": own, "part": part.name})
            gathered.append(reading)
        if self._policy.known_safe and not state.partial:
            gathered = list(self._with_known_safe(state, gathered))
        state.encoder = encoder.name
        state.readings = gathered
        state.history = readings[len(new) :] if reads_history else None

    def _with_known_safe(self, state: CheckState, readings: list[Reading]) -> Iterator[Reading]:
        """A text is listed as it was sent, before any redaction."""
        as_sent = {part.name: part.text for part in state.screening.exchange.judged()}
        request = state.exchange.whole_request()
        for part, reading in zip(state.judged, readings, strict=True):
            text = as_sent.get(part.name, part.text)
            name = listed_as(self._policy.known_safe, text, part.stage, request)
            yield reading.model_copy(update={"known_safe": name})

    def refuse_if_answer_has_no_room(self, state: CheckState) -> None:
        """An answer is never refused, so one that will need the judges is shed as a request."""
        if self._panel is None:
            return
        rules = model_rules_for(self._policy.enforced_rules, ["response"])
        multi_turn = state.exchange.context.multi_turn
        is_routed = multi_turn and self._policy.routing.multi_turn == "always"
        asks_harm = (self._encoder is None or is_routed) and harm_rules_for(rules, ["response"])
        if asks_harm or any(rule.match.rubric for rule in rules):
            self._panel.refuse_if_full()

    def judge(self, state: CheckState, may_refuse: bool) -> Steps[None]:
        """Ask the panel about harm, and at the same time about each rule in plain words."""
        if self._panel is None:
            return
        with asking_rubrics(self._policy, self._panel, state, may_refuse) as questions:
            yield from self._judge_harm(self._panel, state, may_refuse)
            for question in questions:
                with waiting_in("judges"):
                    votes = yield from question.votes(state.context.needs_whole_panel)
                state.rubric_votes += (votes,)
        if state.votes or state.rubric_votes:
            state.timeline.lap("judges")

    def _judge_harm(self, panel: Panel, state: CheckState, may_refuse: bool) -> Steps[None]:
        """Only if the check was escalated, and some rule goes by the votes."""
        policy = self._policy
        context = state.context
        is_escalated = bool(state.escalation) or self._encoder is None
        if not is_escalated or not harm_rules_for(policy.rules, state.stages):
            return
        packet = Packet.seal(state.exchange, policy.rubric)
        state.packet_digest = packet.digest
        state.quorum = panel.quorum
        known = state.evidence()
        views = narrower_views(policy, state.stages)
        payer = context.payer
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
