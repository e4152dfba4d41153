"""Decides how much of one streamed choice may be sent."""

from collections.abc import Hashable
from dataclasses import replace

from guardrail._runtime.steps import Steps
from guardrail.cascade.cascade import Cascade
from guardrail.cascade.rules import Findings
from guardrail.cascade.state import CheckState, new_id
from guardrail.conversation.editing import edits_by_part
from guardrail.conversation.exchange import MAX_CHARACTERS, Exchange
from guardrail.conversation.messages import Message
from guardrail.conversation.parts import Part
from guardrail.decision import Decision
from guardrail.errors import InputTooLargeError
from guardrail.stream.channel import Channel
from guardrail_policies.evaluation import evaluate, model_rules_for
from guardrail_policies.evidence import Escalation, Redaction, Stage

# A segment is checked with at least this much of the text before it.
_LOOKBEHIND = 600
_STAGES: tuple[Stage, ...] = ("response", "reasoning", "tool_call", "hosted_result")


class StreamGate:
    def __init__(self, cascade: Cascade, request: Exchange, name: str) -> None:
        self._cascade = cascade
        self._request = request
        self._name = name
        self._channels: dict[Hashable, Channel] = {}
        self._notes: list[Part] = []
        self._characters = 0
        self._answered = 0
        self._aside_until: dict[Channel, int] = {}
        self._read_history = False
        self._id = new_id()
        self._latest: CheckState | None = None
        self._models_decide = bool(model_rules_for(cascade.policy.enforced_rules, _STAGES))
        judges_alone = self._models_decide and cascade.panel is not None and not cascade.encoder
        mode = cascade.policy.streaming
        self._holding = mode == "hold" or (judges_alone and mode != "eager")
        self.edited = False
        self.decision: Decision | None = None

    @property
    def blocked(self) -> bool:
        return self.decision is not None and self.decision.blocked

    def channel(self, key: Hashable, like: Part) -> Channel:
        if key not in self._channels:
            name = f"{self._name}.{like.stage}[{len(self._channels)}]"
            self._channels[key] = Channel(name, like)
        return self._channels[key]

    def append(self, channel: Channel, text: str) -> tuple[int, int]:
        self._characters += len(text)
        if channel.is_answer:
            self._answered += len(text)
        elif not channel.held_whole:
            self._aside_until[channel] = self._answered
        return channel.append(text)

    def advance(self, channel: Channel) -> Steps[None]:
        """Check every segment of `channel` that is now complete."""
        if self._characters > MAX_CHARACTERS:
            self.refuse(f"past the limit of {MAX_CHARACTERS:,} characters")
        while not channel.held_whole and self.decision is None:
            segment = channel.next_segment(self._cascade.rules.lookahead_characters)
            if segment is None:
                return
            if channel.is_answer:
                yield from self._close_asides(channel.cleared)
            if self.decision is None:
                yield from self._check_segment(channel, *segment)

    def close(self, channel: Channel) -> Steps[None]:
        """Check the rest of a text to which nothing more will be added."""
        self._aside_until.pop(channel, None)
        if not channel.held_whole and self.decision is None:
            yield from self._check_segment(channel, channel.length, channel.length)

    def check_note(self, part: Part) -> Steps[tuple[Redaction, ...]]:
        """Run the rules on text that came whole, such as a citation, and return what to cut."""
        exchange = self._exchange([part])
        findings = yield from self._cascade.rules.scan(exchange)
        if not findings:
            return ()
        outcome = self._cascade.rules.outcome(findings)
        if outcome.action == "block":
            self._end_on((yield from self._cascade.begin(exchange, findings)))
        elif len(self._notes) < 100:  # kept so that the final decision names the rule
            self._notes.append(replace(part, name=f"{self._name}.other[{len(self._notes)}]"))
        return outcome.redactions

    def finish(self) -> Steps[Decision]:
        """Decide on the whole text, as if it had not been streamed."""
        if self.decision is not None:
            return self.decision
        parts = {channel: channel.part(0, channel.length) for channel in self._channels.values()}
        try:
            exchange = self._exchange([*parts.values(), *self._notes], with_history=True)
        except InputTooLargeError as error:
            return self.refuse(str(error))
        decision = self.decision = yield from self._cascade.check(exchange, admitted=True)
        if not decision.blocked:
            edits = edits_by_part(decision.redactions)
            self.edited |= bool(edits)
            for channel, part in parts.items():
                _release_rest(channel, part, edits.get(part.name, []))
        return decision

    def refuse(self, reason: str) -> Decision:
        if self.decision is None:
            state = CheckState(self._exchange([]), self._cascade.origin)
            state.unreadable = reason
            self.decision = self._cascade.decide(state)
        return self.decision

    def abandon(self) -> None:
        """The reader has gone, so record the last piece that was checked."""
        if self.decision is None and self._latest is not None:
            self._end_on(self._latest)

    def _end_on(self, piece: CheckState) -> None:
        piece.partial = True
        self.decision = self._cascade.decide(piece)

    def _exchange(self, parts: list[Part], with_history: bool = False) -> Exchange:
        exchange = self._request.answered_by(Message("assistant", parts), with_history)
        return replace(exchange, stream=self._id)

    def _close_asides(self, answered: int) -> Steps[None]:
        """Reasoning or a side field has ended once a whole segment has come without more of it."""
        for channel, until in list(self._aside_until.items()):
            if until <= answered:
                yield from self.close(channel)

    def _check_segment(self, channel: Channel, boundary: int, end: int) -> Steps[None]:
        offset = channel.passage_start(channel.cleared - _LOOKBEHIND)
        reads_models = self._models_decide and not self._holding and not channel.rules_only
        # Only the first look at the history can find anything new in it.
        with_history = reads_models and not self._read_history
        self._read_history |= with_history
        exchange = self._exchange([channel.part(offset, end)], with_history)
        rules = self._cascade.rules
        # A match in shadow mode must not move the boundary, which would hold text back.
        findings = rules.enforced((yield from rules.scan(exchange)))
        settled, boundary = _settled(findings, channel.cleared - offset, boundary - offset)
        state = self._latest = yield from self._cascade.begin(exchange, settled)
        self._cascade.offer_models(state)
        if reads_models and self._cascade.needs_models(state):
            yield from self._cascade.ask_encoder(state, admitted=True)
        outcome = evaluate(self._cascade.policy, state.evidence())
        blocked = outcome.action == "block"
        doubtful = not {"uncertain", "low_agreement"}.isdisjoint(state.escalation)
        overturnable = self._cascade.panel is not None and bool(state.escalation)
        if blocked and not (doubtful or overturnable):
            self._end_on(state)
            return
        # A doubtful beginning is held, not blocked: the whole text may read otherwise.
        self._holding |= blocked or self._awaits_judges(state.escalation)
        for edits in edits_by_part(outcome.redactions).values():
            channel.add_edits(edits, offset)
            self.edited = True
        channel.cleared = max(channel.cleared, boundary + offset)
        if not self._holding:
            channel.released = channel.cleared

    def _awaits_judges(self, escalation: tuple[Escalation, ...]) -> bool:
        ignored = {"multi_turn"} if self._cascade.policy.streaming == "eager" else set()
        return self._cascade.panel is not None and bool(set(escalation) - ignored)


def _settled(findings: Findings, start: int, boundary: int) -> tuple[Findings, int]:
    """The new findings that end by the boundary, which moves back before any that cross it."""
    for finding in sorted(findings, key=lambda finding: -finding.end):
        if finding.start < boundary < finding.end:
            boundary = finding.start
    return tuple(f for f in findings if start < f.end <= boundary), boundary


def _release_rest(channel: Channel, part: Part, edits: list[tuple[int, int, str]]) -> None:
    if channel.held_whole:
        for _, value in part.edited(edits):
            channel.rewritten = value
    else:
        channel.edits = [edit for edit in channel.edits if edit[1] <= channel.released]
        channel.cleared = channel.released
        channel.add_edits(edits, 0)
    channel.cleared = channel.released = channel.length
