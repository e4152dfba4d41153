"""One guarded call: its request, then its response or its stream."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from guardrail import Decision, InputError
from guardrail._runtime.steps import Steps
from guardrail.cascade.cascade import Cascade
from guardrail.cascade.context import CallContext
from guardrail.cascade.rules import Screening
from guardrail.conversation.editing import redact, redact_off_loop
from guardrail.conversation.exchange import Exchange
from guardrail.conversation.messages import MessageReader
from guardrail.conversation.notices import with_notices
from guardrail.conversation.places import TYPED
from guardrail_adapters.traffic.relay import Relay
from guardrail_adapters.traffic.report import KEY, Report, add_to_last_event
from guardrail_adapters.wire.base import (
    Event,
    Format,
    Json,
    Request,
    asks_for_format,
    settings_message,
)
from guardrail_adapters.wire.routes import format_of
from guardrail_adapters.wire.tokens import scrub_tokens
from guardrail_policies.evaluation import STRICTNESS
from guardrail_policies.evidence import Action

OnDecision = Callable[[Decision], object]

_NO_REQUEST = Exchange.of([], is_response=False)


@dataclass(frozen=True, slots=True)
class Checked:
    """A whole response after its check: the body to deliver, and whether it was changed."""

    body: Json
    changed: bool
    refusal: str | None
    """Set when every choice was blocked."""


class Call:
    """Checks one request to a model, and then the response to it.

    It is made by `begin_call`. Every decision of a call has the call's id.
    """

    def __init__(
        self,
        cascade: Cascade,
        context: CallContext,
        wire: Format,
        as_error: bool,
        on_decision: OnDecision | None,
    ) -> None:
        self.cascade = cascade
        self.context = context
        self.id = context.call_id or ""
        self.wire = wire
        self.as_error = as_error
        self._on_decision = on_decision
        self.decision: Decision | None = None
        """The strictest so far; of equals, the latest."""
        self.report = Report(self.id)
        self.reports_on_result = False
        """A whole response gains the report, if any rule held."""
        self.body: Json = {}
        self.request = Request([])
        self.request_changed = False
        self._exchange = _NO_REQUEST
        self._screening: Screening | None = None

    @property
    def refusal(self) -> str | None:
        """The text to show in place of the answer, if the call was blocked."""
        return self._refusal_of(self.decision) if self.decision and self.decision.blocked else None

    @property
    def has_models(self) -> bool:
        """Whether there is an encoder or a judge to ask, beside the rules."""
        return self.cascade.services.encoder is not None or self.cascade.services.panel is not None

    def screen(self, body: object, as_conversation: bool = True) -> Steps[bool]:
        """Run the rules on a request and redact it in place. False if it must not be sent."""
        if not isinstance(body, dict):
            raise InputError("the body must be a JSON object")
        self.body = body
        self.request_changed = self.wire.restore(body)
        self._read(as_conversation)
        self._screening = yield from self.cascade.screen(self._exchange, self.context)
        outcome = self._screening.outcome()
        if outcome.action == "block":
            return (yield from self.judge_request())
        if outcome.redactions:
            yield from redact_off_loop(body, self._exchange, outcome.redactions)
            self.request_changed = True
            as_sent = self._exchange.as_sent
            self._read(as_conversation)
            self._exchange = replace(self._exchange, as_sent=as_sent)
        return True

    def judge_request(self, generates: bool = True) -> Steps[bool]:
        """Decide on the screened request. False if it is blocked.

        The models are asked only about a request that `generates` text.
        """
        decision = yield from self.cascade.check(
            self._exchange, self.context, self._screening, ask_models=generates
        )
        return not self.record(decision).blocked

    def check_request(
        self, body: object, as_conversation: bool = True, generates: bool = True
    ) -> Steps[bool]:
        """Screen a request, redacting it in place, then decide on it. False if it is blocked."""
        if not (yield from self.screen(body, as_conversation)):
            return False
        return (yield from self.judge_request(generates))

    def assume(self, body: Json) -> None:
        """Take a request as the context of a response, without checking it."""
        self.body = body
        self._read(as_conversation=True)

    def check_response(self, body: object, adds_notices: bool = True) -> Steps[Checked]:
        """Redact a whole response and add its notices in place, or replace its blocked choices."""
        if not isinstance(body, dict):
            raise InputError("the body is not a JSON object")
        wire = format_of(body, self.wire)
        exchanges = [self._exchange.answered_by(message) for message in wire.read_response(body)]
        refusals: dict[int, str] = {}
        changed = False
        for position, exchange in enumerate(exchanges):
            decision = yield from self.cascade.check(exchange, self.context)
            self.record(decision)
            if decision.blocked:
                refusals[position] = self._refusal_of(decision)
                continue
            if decision.redactions:
                yield from redact_off_loop(body, exchange, decision.redactions)
                choice = body["choices"][position] if body.get("choices") else body
                scrub_tokens(choice)
                changed = True
            notices = self.report.notices + decision.notices if adds_notices else ()
            if notices and not (exchange.awaits_tools() or asks_for_format(self.body)):
                wire.add_notices(body, position, notices)
                changed = True
        if refusals:
            body = wire.refuse(body, refusals, len(exchanges))
        refusal = refusals[0] if len(refusals) == len(exchanges) else None
        changed |= self._add_report(body)
        return Checked(body, changed or bool(refusals), refusal)

    def screen_error(self, holder: Json) -> Steps[Action]:
        """Run the rules on an upstream's error, and redact it in place."""
        reader = MessageReader("assistant")
        reader.read_unknown((), holder, table=TYPED)
        exchange = self._exchange.answered_by(reader.finish(()), with_history=False)
        screening = yield from self.cascade.screen(exchange, self.context)
        if screening.is_clean:
            return "allow"
        decision = yield from self.cascade.check(
            exchange, self.context, screening, ask_models=False
        )
        redact(holder, exchange, decision.redactions)
        return decision.action

    def relay(self) -> Relay:
        """Make the relay that checks this call's streamed response."""
        choices = self.request.choices
        call = self.cascade, self.context, self._exchange, self.wire, self.body
        return Relay(*call, choices, self.as_error, self.report)

    def refused_response(self) -> Json:
        """The whole response to give for a blocked request, in its API's shape."""
        choices = self.request.choices
        refusals = dict.fromkeys(range(choices), self.refusal or "")
        carried = {key: self.body.get(key) for key in ("model", "previous_response_id")}
        body = self.wire.refuse(carried, refusals, choices)
        self._add_report(body)
        return body

    def refused_stream(self) -> list[Event]:
        """The events to stream for a blocked request, in its API's shape."""
        stream = self.wire.stream(self.body)
        events = []
        for choice in range(self.request.choices):
            events += stream.refusal(choice, self.refusal or "")
        for event in events:
            if "item" in event.data:
                stream.sent(event.data)
        events += stream.ending()
        if self.cascade.policy.report_in_stream:
            add_to_last_event(events, self.report)
        return events

    def record(self, decision: Decision) -> Decision:
        """Pass a decision to `on_decision`, and keep it if it is the strictest so far."""
        if not self.decision or STRICTNESS[decision.action] >= STRICTNESS[self.decision.action]:
            self.decision = decision
        self.report.add(decision)
        if self._on_decision is not None:
            self._on_decision(decision)
        return decision

    def _refusal_of(self, decision: Decision) -> str:
        return with_notices(decision.refusal, self.report.notices + decision.notices)

    def _add_report(self, body: Json) -> bool:
        is_wanted = self.reports_on_result and bool(self.report.rules)
        if is_wanted:
            body[KEY] = self.report.as_json()
        return is_wanted

    def _read(self, as_conversation: bool) -> None:
        body = self.body
        if as_conversation:
            request = self.wire.read_request(body)
        else:
            request = Request(settings_message(body, (), "request"))
        self.request = request
        self._exchange = Exchange.of(request.messages, False, request.continued)
