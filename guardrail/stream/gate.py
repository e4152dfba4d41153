"""Decides how much of one streamed choice may be sent."""

from collections.abc import Hashable
from dataclasses import replace
from enum import Enum, auto

from guardrail._runtime.steps import Steps
from guardrail.cascade.cascade import Cascade
from guardrail.cascade.context import CallContext
from guardrail.cascade.segment import Advice, Segment, Window
from guardrail.cascade.state import new_id
from guardrail.cascade.user_rules import Failures
from guardrail.conversation.editing import edits_by_part
from guardrail.conversation.exchange import MAX_CHARACTERS, Exchange
from guardrail.conversation.messages import Message
from guardrail.conversation.notices import is_structured
from guardrail.conversation.parts import Part, awaits_tools
from guardrail.decision import Decision
from guardrail.errors import InputError, InputTooLargeError
from guardrail.stream.channel import Channel
from guardrail_policies.evaluation import harm_rules_for, model_rules_for
from guardrail_policies.evidence import Redaction, Stage

# A segment is checked with at least this much of the text before it.
_LOOKBEHIND = 600
_MOST_NOTES = 100
_MOST_NAMES = 10_000
_STAGES: tuple[Stage, ...] = ("response", "reasoning", "tool_call", "hosted_result")


class State(Enum):
    """Where a choice stands. It only ever moves down this list."""

    FLOWING = auto()
    """Each segment goes out once it has passed."""
    HOLDING = auto()
    """Nothing more goes out before the end, but a rule can still block early."""
    UNCHECKED = auto()
    """A detector has failed, so the rest is held and left to the check of the whole."""
    DECIDED = auto()


class StreamGate:
    """Gathers the texts of one choice, has them checked, and moves their `released` marks."""

    def __init__(
        self, cascade: Cascade, context: CallContext, request: Exchange, name: str
    ) -> None:
        self._cascade = cascade
        self._context = context
        self._request = request
        self._name = name
        self._id = new_id()
        self._channels: dict[Hashable, Channel] = {}
        self._notes: list[Part] = []
        self._names: dict[Hashable, Part] = {}
        """Of the calls that came whole, for the rules on tools to find at the end."""
        self._tests_tools = any(rule.match.tool for rule in cascade.policy.rules)
        self._characters = 0
        self._answered = 0
        self._aside_until: dict[Channel, int] = {}
        self._has_read_history = False
        self._latest: Segment | None = None
        self._failures: Failures = ()
        self._models_decide = bool(model_rules_for(cascade.active_policy.enforced_rules, _STAGES))
        self._state = State.HOLDING if _holds_all(cascade) else State.FLOWING
        self.edited = False
        self.takes_notices = False
        """It has ended as an answer in prose."""
        self.decision: Decision | None = None

    @property
    def blocked(self) -> bool:
        """Whether the choice has been decided, and refused."""
        return self.decision is not None and self.decision.blocked

    def _answer(self) -> str:
        return "".join(own.read(0, own.length) for own in self._channels.values() if own.is_answer)

    @property
    def _checks_segments(self) -> bool:
        return self._state in (State.FLOWING, State.HOLDING)

    def channel(self, key: Hashable, like: Part) -> Channel:
        """The text with this key. A new one takes its stage and traits from `like`."""
        if key not in self._channels:
            name = f"{self._name}.{like.stage}[{len(self._channels)}]"
            self._channels[key] = Channel(name, like)
        return self._channels[key]

    def append(self, channel: Channel, text: str) -> tuple[int, int]:
        """Add a fragment, and return where it stands in its channel."""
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
        while not channel.held_whole and self._checks_segments:
            segment = channel.next_segment(self._cascade.lookahead_characters)
            if segment is None:
                return
            if channel.is_answer:
                yield from self._close_asides(channel.cleared)
            if self._checks_segments:
                yield from self._check_segment(channel, *segment)

    def close(self, channel: Channel) -> Steps[None]:
        """Check the rest of a text to which nothing more will be added."""
        self._aside_until.pop(channel, None)
        if not channel.held_whole and self._checks_segments:
            yield from self._check_segment(channel, channel.length, channel.length)

    def check_note(self, part: Part) -> Steps[tuple[Redaction, ...]]:
        """Run the rules on text that came whole, such as a citation, and return what to cut."""
        if part.tool is not None and self._tests_tools:
            self._keep_name(part)
        exchange = self._exchange([part])
        screening = yield from self._cascade.screen(exchange, self._context)
        if screening.is_clean:
            return ()
        outcome = screening.outcome()
        self._failures += screening.failures
        if outcome.action == "block":
            check = self._cascade.check(exchange, self._context, screening, is_piece=True)
            self._end((yield from check))
        elif len(self._notes) < _MOST_NOTES:  # kept so that the final decision names the rule
            self._notes.append(replace(part, name=f"{self._name}.other[{len(self._notes)}]"))
        return outcome.redactions

    def finish(self) -> Steps[Decision]:
        """Decide on the whole text, as if it had not been streamed."""
        if self.decision is not None:
            return self.decision
        parts = {channel: channel.part(0, channel.length) for channel in self._channels.values()}
        notes = [note for note in self._notes if note.tool is None or not self._tests_tools]
        whole = [*parts.values(), *notes, *self._names.values()]
        self.takes_notices = not (awaits_tools(whole) or is_structured(self._answer()))
        try:
            exchange = self._exchange(whole, with_history=True)
        except InputTooLargeError as error:
            return self.refuse(str(error))
        screening = yield from self._cascade.screen(exchange, self._context)
        # A detector may work by now, but the decision must still show that it failed.
        failures = tuple(dict.fromkeys([*self._failures, *screening.failures]))
        screening = replace(screening, failures=failures)
        decision = self._end((yield from self._cascade.check(exchange, self._context, screening)))
        if not decision.blocked:
            edits = edits_by_part(decision.redactions)
            if edits:
                self.edited = True
            for channel, part in parts.items():
                _release_rest(channel, part, edits.get(part.name, []))
        return decision

    def refuse(self, reason: str) -> Decision:
        """Block a choice that cannot be read, unless it is already decided."""
        if self.decision is not None:
            return self.decision
        return self._end(self._cascade.record_unreadable(self._exchange([]), self._context, reason))

    def abandon(self) -> None:
        """The reader has gone, so record the last piece that was checked."""
        if self.decision is None and self._latest is not None:
            self._end(self._latest.conclude())

    def _keep_name(self, name: Part) -> None:
        """Several events repeat a call, and the last has all of its input."""
        if len(self._names) >= _MOST_NAMES:
            raise InputError(f"more than {_MOST_NAMES:,} calls of tools")
        key = name.tool, name.arguments if name.call_id is None else name.call_id
        own = (
            self._names[key].name
            if key in self._names
            else f"{self._name}.name[{len(self._names)}]"
        )
        self._names[key] = replace(name, name=own)

    def _end(self, decision: Decision) -> Decision:
        self._state = State.DECIDED
        self.decision = decision
        return decision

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
        is_flowing = self._state is State.FLOWING
        ask_encoder = self._models_decide and is_flowing and not channel.rules_only
        # Only the first look at the history can find anything new in it.
        with_history = ask_encoder and not self._has_read_history
        exchange = self._exchange([channel.part(offset, end)], with_history)
        self._has_read_history |= with_history and bool(exchange.judged())
        window = Window(channel.cleared - offset, boundary - offset)
        segment = yield from self._cascade.check_segment(
            exchange, self._context, window, ask_encoder
        )
        self._latest = segment
        if segment.advice is Advice.BLOCK:
            self._end(segment.conclude())
            return
        if segment.failures:
            self._failures += segment.failures
            self._state = State.UNCHECKED
        elif segment.advice is Advice.HOLD:
            self._state = State.HOLDING
        for edits in edits_by_part(segment.redactions).values():
            channel.add_edits(edits, offset)
            self.edited = True
        channel.cleared = max(channel.cleared, segment.end + offset)
        if self._state is State.FLOWING:
            channel.released = channel.cleared


def _holds_all(cascade: Cascade) -> bool:
    """Whether nothing may go out before the end, as what could block it needs the whole text."""
    mode = cascade.policy.streaming
    if mode != "segments":
        return mode == "hold"
    rules = cascade.policy.enforced_rules
    services = cascade.services
    if services.panel is not None and not services.encoder and harm_rules_for(rules, _STAGES):
        return True
    blocking = (rule.match for rule in rules if rule.action == "block" and rule.covers("response"))
    return any(match.rubric or match.json_schema is not None for match in blocking)


def _release_rest(channel: Channel, part: Part, edits: list[tuple[int, int, str]]) -> None:
    if channel.held_whole:
        for _, value in part.edited(edits):
            channel.rewritten = value
    else:
        channel.edits = [edit for edit in channel.edits if edit[1] <= channel.released]
        channel.cleared = channel.released
        channel.add_edits(edits, 0)
    channel.cleared = channel.length
    channel.released = channel.length
