"""Holds a stream's events in order, and lets each go once all its text has passed."""

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

from guardrail._runtime.steps import Steps
from guardrail.cascade.cascade import Cascade
from guardrail.cascade.context import CallContext
from guardrail.conversation.editing import edits_by_part, put
from guardrail.conversation.exchange import Exchange
from guardrail.conversation.messages import Message
from guardrail.conversation.notices import with_notices
from guardrail.conversation.parts import Field, Part
from guardrail.decision import Decision
from guardrail.errors import InputError
from guardrail.stream.channel import Channel
from guardrail.stream.gate import StreamGate
from guardrail_adapters.traffic.report import Report, add_to_last_event
from guardrail_adapters.wire.base import Event, Format, Json, Parsed, Piece, asks_for_format
from guardrail_adapters.wire.routes import format_of
from guardrail_adapters.wire.sse import DONE
from guardrail_adapters.wire.tokens import scrub_tokens

_MOST_TEXTS = 10_000
# Notes come first, while no text of their event can have ended the checks; repeats come last.
_ORDER = ("note", "tokens", "delta", "whole")

Spans = list[tuple[int, int]]


@dataclass(frozen=True, slots=True)
class _Claim:
    """A place in an event that holds these spans of a channel."""

    choice: int
    channel: Channel
    spans: Spans
    field: Field | None
    """None where the event only waits for the text, and is not rewritten from it."""


@dataclass(slots=True)
class _Waiting:
    """An event that is held back, with what it waits for."""

    event: Event | None
    choices: list[int]
    claims: list[_Claim] = field(default_factory=list)
    closing: bool = False
    indivisible: bool = False
    """It is sent whole or not at all."""
    has_tokens_ahead: bool = False
    """No text vouches for its tokens, so it waits for the final decision."""
    refuses: list[int] = field(default_factory=list)
    """The choices whose refusal goes out right after this event."""


class Relay:
    """Checks one streamed response: `feed` it the upstream's events, and send what it returns.

    Each choice has a `StreamGate`, which decides how much of its text may go. The relay keeps the
    events in order, writes redactions into them, and ends a blocked choice with its refusal.
    """

    def __init__(
        self,
        cascade: Cascade,
        context: CallContext,
        request: Exchange,
        wire: Format,
        body: Json,
        choices: int,
        as_error: bool,
        report: Report,
    ) -> None:
        self._report = report
        self._cascade = cascade
        self._context = context
        self._request = request
        self._body = body
        self._wire = wire
        self._stream = wire.stream(body)
        self._recognised = False
        """The first JSON event has shown which API the stream is really in."""
        self._as_error = as_error
        self._gates: dict[int, StreamGate] = {}
        for choice in range(choices):
            self._gate(choice)
        self._slots: dict[tuple[int, Hashable], tuple[Channel, Spans]] = {}
        self._waiting: deque[_Waiting] = deque()
        self._heard: set[int] = set()
        self._refused: set[int] = set()
        self._decided = False
        """Every choice has its final decision, so no event need wait any longer."""
        self._failure: Event | None = None
        """The event in which the upstream reported an error. Nothing after it is read."""
        self._shared_rules: set[str] = set()
        """The rules whose matches outside any choice every gate has been shown."""
        self.spoke = False
        """Some of the model's text has been let go."""
        self.ended = False
        """The upstream has sent its last event."""

    @property
    def all_blocked(self) -> bool:
        """Whether every choice has been refused."""
        return len(self._refused) == len(self._gates)

    def decisions(self) -> list[Decision]:
        """The decisions made so far, in the order of their choices."""
        return [gate.decision for _, gate in sorted(self._gates.items()) if gate.decision]

    def feed(self, event: Event) -> Steps[list[Event]]:
        """Take one event, and return those that may now be sent."""
        if self._failure is not None:
            return []
        try:
            parsed = self._parse(event)
            parsed.failed |= event.name == "error"
            self.ended |= parsed.last or parsed.failed
            if self.all_blocked:  # it was read only for its usage
                return []
            waiting = _Waiting(event, parsed.choices, closing=parsed.closing or parsed.failed)
            self._failure = event if parsed.failed else None
            for choice in parsed.choices:
                self._gate(choice)
                self._heard.add(choice)
            for choice in self._refused.intersection(parsed.choices):
                self._remove(waiting, choice)
            for piece in sorted(parsed.pieces, key=lambda piece: _ORDER.index(piece.mode)):
                if piece.choice not in self._refused:
                    yield from self._take(piece, event, waiting)
        except InputError as error:
            return self.refuse(str(error))
        self._waiting.append(waiting)
        # Only a match outside any choice can block a choice that the event does not hold.
        touched = {piece.choice for piece in parsed.pieces if piece.choice is not None}
        return self._release(self._gates if waiting.closing else touched, culprit=waiting)

    def refuse(self, reason: str) -> list[Event]:
        """End a stream that cannot be read."""
        for gate in self._gates.values():
            gate.refuse(reason)
        return self._release(self._gates)

    def finish(self) -> Steps[list[Event]]:
        """Decide on the whole of each choice, and return the rest of the stream."""
        withholds = self._failure is not None and any(map(self._has_unreleased, self._waiting))
        # An upstream may ignore `n`, and a choice that never came has nothing to deliver.
        if self._heard:
            for choice in self._gates.keys() - self._heard - self._refused:
                del self._gates[choice]
        for gate in self._gates.values():
            yield from gate.finish()
        self._decided = True
        if self._failure and withholds and not all(gate.blocked for gate in self._gates.values()):
            return self._failure_alone(self._failure)
        events = self._release(self._gates)
        if not self.all_blocked:
            self._add_notices(events)
        elif self._as_error:
            refusal = self._refusal_of(self.decisions()[0])
            events.append(self._wire.error_event("content_filter", refusal))
        else:
            events += self._stream.ending()
        if self._cascade.policy.report_in_stream:
            for decision in self.decisions():
                self._report.add(decision)
            add_to_last_event(events, self._report)
        return events

    def _add_notices(self, last: list[Event]) -> None:
        for choice, gate in sorted(self._gates.items()):
            if gate.decision is None or gate.blocked or self._failure is not None:
                continue
            notices = self._report.notices + gate.decision.notices
            if notices and gate.takes_notices and not asks_for_format(self._body):
                self._stream.add_text(last, choice, with_notices(None, notices))

    def _refusal_of(self, decision: Decision) -> str:
        return with_notices(decision.refusal, self._report.notices + decision.notices)

    def _failure_alone(self, event: Event) -> list[Event]:
        """The upstream's error, without the text that was still held.

        An error can cut a match in two, and leave a half that no rule knows.
        """
        self._waiting.clear()
        if any(gate.blocked for gate in self._gates.values()):  # the error may be at fault
            return [self._wire.error_event("upstream_failed", "The upstream's stream failed.")]
        if isinstance(event.data, dict):
            had_text = self._stream.drop_text(event.data)
            if scrub_tokens(event.data) or had_text:
                event.raw = None
        return [event]

    def abandon(self) -> None:
        """Record what was checked, as nobody will read the rest. After `finish` it does nothing."""
        for gate in self._gates.values():
            gate.abandon()

    def _gate(self, choice: int) -> StreamGate:
        if choice not in self._gates:
            if len(self._gates) >= _MOST_TEXTS:
                raise InputError(f"more than {_MOST_TEXTS:,} choices")
            self._gates[choice] = StreamGate(
                self._cascade, self._context, self._request, f"choices[{choice}]"
            )
        return self._gates[choice]

    def _parse(self, event: Event) -> Parsed:
        data = event.data
        if isinstance(data, dict):
            if not self._recognised and (found := format_of(data, self._wire)) is not self._wire:
                self._wire = found
                self._stream = found.stream(self._body)
            self._recognised = True
            parsed = self._stream.parse(data)
        else:
            done = data is not None and data.strip() == DONE
            parsed = Parsed(closing=done, last=done)
            if data and event.name == "error":
                parsed.pieces.append(Piece("note", _line_part("data", data), None))
            elif data and not done:
                parsed.pieces.append(Piece("delta", _line_part("data", data), 0, "data", "data"))
                parsed.choices = [0]
        if event.extra:
            parsed.pieces.append(Piece("note", _line_part("extra", event.extra), None))
        if event.name and not (isinstance(data, dict) and event.name == data.get("type")):
            parsed.pieces.append(Piece("note", _line_part("name", event.name), None))
        return parsed

    def _take(self, piece: Piece, event: Event, waiting: _Waiting) -> Steps[None]:
        if piece.mode == "note":
            return (yield from self._take_note(piece, event, waiting))
        if piece.mode == "tokens":
            return (yield from self._take_tokens(piece, waiting))
        waiting.indivisible |= piece.part.signed_block is not None
        choice = piece.choice or 0
        own = piece.part.fields[0]
        gate = self._gate(choice)
        text = own.raw
        channel, spans = self._slot(choice, piece)
        if piece.mode == "whole":
            known = "".join(channel.read(*span) for span in spans)
            if not text.startswith(known):  # it does not repeat what was streamed
                apart = replace(piece, channel=(piece.slot, text), slot=(piece.slot, text))
                return (yield from self._take(apart, event, waiting))
            text = text[len(known) :]
        added = [gate.append(channel, text)] if text else []
        if added and spans and spans[-1][1] == added[0][0]:
            spans[-1] = spans[-1][0], added[0][1]
        else:
            spans += added
        claimed = list(spans) if piece.mode == "whole" else added
        if claimed:
            waiting.claims.append(_Claim(choice, channel, claimed, own))
        yield from gate.advance(channel)

    def _take_note(self, piece: Piece, event: Event, waiting: _Waiting) -> Steps[None]:
        waiting.indivisible = True
        if piece.choice is None:
            owners = yield from self._gates_to_show(piece.part)
        else:
            owners = [self._gate(piece.choice)]
        for gate in owners:
            if gate.decision is None:
                redactions = yield from gate.check_note(piece.part)
                for edits in edits_by_part(redactions).values():
                    for path, value in piece.part.edited(edits):
                        _write(event, path, value)
                waiting.closing |= gate.blocked
        if not piece.part.rules_only and piece.part.text:
            yield from self._show_models(piece, waiting)

    def _gates_to_show(self, part: Part) -> Steps[list[StreamGate]]:
        """Text outside any choice concerns them all, yet must not cost a scan for each."""
        exchange = self._request.answered_by(Message("assistant", [part]), with_history=False)
        screening = yield from self._cascade.screen(exchange, self._context)
        if screening.is_clean:
            return []
        matched = {finding.rule for finding in screening.findings}
        matched |= {failure.rule for failure in screening.failures}
        undecided = (gate for gate in self._gates.values() if gate.decision is None)
        if matched <= self._shared_rules and screening.outcome().action != "block":
            return list(islice(undecided, 1))
        self._shared_rules |= matched
        return list(undecided)

    def _show_models(self, note: Piece, waiting: _Waiting) -> Steps[None]:
        """Prose that came whole is read once, and each event that holds it waits for that."""
        choice = note.choice or 0
        text = note.part.text
        key = (note.part.stage, text)
        part = replace(note.part, fields=(Field((note.part.name,), text),))
        channel, spans = self._slot(choice, Piece("whole", part, choice, key, key))
        if not spans:
            spans.append(self._gate(choice).append(channel, text))
            yield from self._gate(choice).close(channel)
        waiting.claims.append(_Claim(choice, channel, spans, None))

    def _take_tokens(self, piece: Piece, waiting: _Waiting) -> Steps[None]:
        waiting.has_tokens_ahead = True
        waiting.indivisible = True
        if piece.choice is not None and piece.part.text:
            channel, _ = self._slot(piece.choice, piece)
            self._gate(piece.choice).append(channel, piece.part.text)
            yield from self._gate(piece.choice).advance(channel)

    def _slot(self, choice: int, piece: Piece) -> tuple[Channel, Spans]:
        if (choice, piece.slot) not in self._slots:
            if len(self._slots) >= _MOST_TEXTS:
                raise InputError(f"more than {_MOST_TEXTS:,} separate texts")
            like = piece.part
            if piece.call is not None:  # a first fragment may hold only part of the tool's name
                like = replace(like, call_id=piece.call, of_tool=None)
            channel = self._gate(choice).channel(piece.channel, like)
            self._slots[choice, piece.slot] = (channel, [])
        return self._slots[choice, piece.slot]

    def _release(self, touched: Iterable[int], culprit: _Waiting | None = None) -> list[Event]:
        """Cut off the `touched` choices that are now blocked, and return the events that may go."""
        newly_blocked = [
            choice
            for choice in sorted(touched)
            if choice not in self._refused and self._gates[choice].blocked
        ]
        if culprit is not None and newly_blocked and not culprit.choices:
            culprit.event = None
        for choice in newly_blocked:
            self._cut(choice)
        events: list[Event] = []
        while self._waiting and self._is_ready(self._waiting[0]):
            waiting = self._waiting.popleft()
            self._emit(self._rendered(waiting), events)
            if self._as_error and self.all_blocked:  # one error event stands for the refusals
                continue
            for choice in waiting.refuses:
                decision = self._gates[choice].decision or self.decisions()[0]
                self._emit(self._stream.refusal(choice, self._refusal_of(decision)), events)
        return events

    def _emit(self, new: list[Event], events: list[Event]) -> None:
        for event in new:
            if isinstance(event.data, dict):
                self._stream.sent(event.data)
        events += new

    def _is_ready(self, waiting: _Waiting) -> bool:
        if self._decided or self.all_blocked or waiting.event is None:
            return True
        return not waiting.closing and not self._has_unreleased(waiting)

    def _has_unreleased(self, waiting: _Waiting) -> bool:
        return waiting.has_tokens_ahead or any(
            claim.choice not in self._refused and claim.spans[-1][1] > claim.channel.released
            for claim in waiting.claims
        )

    def _cut(self, choice: int) -> None:
        """Keep what was released of a blocked choice, and put its refusal in place of the rest."""
        self._refused.add(choice)
        cut = False
        for waiting in self._waiting:
            if not waiting.choices and waiting.closing and self.all_blocked:
                waiting.event = None
            if choice not in waiting.choices:
                continue
            own = [claim for claim in waiting.claims if claim.choice == choice]
            awaits_decision = waiting.closing or waiting.has_tokens_ahead
            is_released = all(claim.spans[-1][1] <= claim.channel.released for claim in own)
            if is_released and not cut and not awaits_decision:
                continue
            # An event can be trimmed if each of its texts starts with something that was released.
            trimmable = bool(own) and all(
                claim.spans[0][0] < claim.channel.released for claim in own
            )
            if cut or waiting.closing or waiting.indivisible or not trimmable:
                self._remove(waiting, choice)
            if not cut:
                waiting.refuses.append(choice)
            cut = True
        if not cut:
            self._waiting.append(_Waiting(None, [], refuses=[choice]))

    def _remove(self, waiting: _Waiting, choice: int) -> None:
        event = waiting.event
        waiting.claims = [claim for claim in waiting.claims if claim.choice != choice]
        if event is not None:
            event.raw = None
            if not isinstance(event.data, dict) or self._stream.without(event.data, choice) is None:
                waiting.event = None

    def _rendered(self, waiting: _Waiting) -> list[Event]:
        """The event as it is to be sent, with its redactions, or nothing if it was dropped."""
        event = waiting.event
        if event is None or (self.all_blocked and waiting.closing):
            return []
        for claim in waiting.claims:
            self.spoke = True
            channel = claim.channel
            if claim.field is not None and (
                channel.edits
                or channel.rewritten is not None
                or claim.spans[-1][1] > channel.released
            ):
                values = [channel.delivered(*span) for span in claim.spans]
                value = values[0] if len(values) == 1 else "".join(map(str, values))
                if value != claim.field.raw:
                    _write(event, claim.field.path, value)
        if isinstance(event.data, dict):
            gates = [self._gates[choice] for choice in waiting.choices]
            edited = any(gate.edited for gate in gates)
            if waiting.has_tokens_ahead and not gates:  # the tokens could be any choice's
                edited = any(gate.edited or gate.blocked for gate in self._gates.values())
            if (edited or event.raw is None) and scrub_tokens(event.data):
                event.raw = None
            if event.raw is None and isinstance(event.data.get("choices"), list):
                event.data["choices"] = [own for own in event.data["choices"] if own is not None]
        return [event]


def _line_part(attribute: str, text: str) -> Part:
    """Text in an event's own lines, outside any JSON."""
    return Part.of(attribute, "response", [Field((-1, attribute), text)], rules_only=True)


def _write(event: Event, path: tuple[str | int, ...], value: object) -> None:
    event.raw = None
    if path[0] == -1:
        setattr(event, str(path[1]), value)
    else:
        put(event.data, path, value)
