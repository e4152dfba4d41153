"""A call under a policy in shadow mode: traffic passes untouched, and a copy is checked later."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

from guardrail import InputError
from guardrail._runtime.steps import Steps, finished, wait_for
from guardrail.cascade.cascade import Cascade
from guardrail.cascade.context import CallContext
from guardrail.conversation.editing import thawed
from guardrail.decision import Decision
from guardrail.telemetry import metrics
from guardrail_adapters.traffic.call import Call, Checked, OnDecision
from guardrail_adapters.traffic.http import BodyGuard
from guardrail_adapters.traffic.relay import Relay
from guardrail_adapters.wire import sse
from guardrail_adapters.wire.base import Event, Format, Json
from guardrail_policies.evidence import Action

T = TypeVar("T")

_MOST_COPIED = 32_000_000


class ShadowCall(Call):
    """A call that blocks and redacts nothing. An ordinary call checks a copy in the background."""

    def __init__(
        self,
        cascade: Cascade,
        context: CallContext,
        wire: Format,
        as_error: bool,
        on_decision: OnDecision | None,
    ) -> None:
        super().__init__(cascade, context, wire, as_error, on_decision)
        self._twin = Call(cascade, replace(context, in_path=False), wire, False, self.record)
        self._screened: Future[None] | None = finished(None)
        self._as_conversation = True
        self._size = 0

    def screen(self, body: object, as_conversation: bool = True) -> Steps[bool]:
        if not isinstance(body, dict):
            raise InputError("the body must be a JSON object")
        self.body = body
        self.request_changed = self.wire.restore(body)
        self._as_conversation = as_conversation
        return _at_once(True)

    def judge_request(self, generates: bool = True) -> Steps[bool]:
        copy = thawed(self.body)
        twin = self._twin
        screened = Future[None]()

        def watch_request() -> Steps[None]:
            try:
                yield from twin.screen(copy, self._as_conversation)
            finally:
                screened.set_result(None)
            yield from twin.judge_request(generates)

        self._size = len(str(copy))
        queued = self.cascade.services.shadow.submit(watch_request(), self._size)
        self._screened = screened if queued else None
        return _at_once(True)

    def assume(self, body: Json) -> None:
        self.body = body
        try:
            self._twin.assume(thawed(body))
        except InputError:
            self._screened = None

    def check_response(self, body: Any, adds_notices: bool = True) -> Steps[Checked]:
        copy = thawed(body)
        self.watch_response(lambda twin: twin.check_response(copy), len(str(copy)))
        return _at_once(Checked(body, False, None))

    def screen_error(self, holder: Json) -> Steps[Action]:
        return _at_once("allow")

    def relay(self) -> Relay:
        return _PassingRelay(self)

    def watch_response(self, check: Callable[[Call], Steps[Any]], size: int) -> None:
        """Queue `check` to run once the request has been screened.

        If the request's check was dropped, so is this one: without it, the score would mislead.
        """
        screened = self._screened
        if screened is None or size > _MOST_COPIED:
            metrics.SHADOW_DROPPED.add(1)
            return

        def steps() -> Steps[None]:
            yield from wait_for(screened)
            yield from check(self._twin)

        self.cascade.services.shadow.submit(steps(), size + self._size)


class _PassingRelay(Relay):
    all_blocked = False

    def __init__(self, call: ShadowCall) -> None:
        self._call = call
        self._size = 0
        self._copies: list[Any] = []
        self.ended = False

    def feed(self, event: Event) -> Steps[list[Event]]:
        if self._size <= _MOST_COPIED:
            self._copies.append(thawed(event.data))
            self._size += len(str(event.data))
        return _at_once([event])

    def finish(self) -> Steps[list[Event]]:
        self.abandon()
        return _at_once([])

    def abandon(self) -> None:
        def check(twin: Call) -> Steps[None]:
            relay = twin.relay()
            for data in copies:
                yield from relay.feed(Event(data))
            yield from relay.finish()
            for decision in relay.decisions():
                twin.record(decision)

        copies = self._copies
        self._copies = []
        if copies:
            self._call.watch_response(check, self._size)

    def decisions(self) -> list[Decision]:
        return []


class PassingBody(BodyGuard):
    """Passes a response's bytes on unchanged, and keeps a copy to be checked afterwards."""

    has_read_enough = False
    gives_whole_events = False

    def __init__(self, call: ShadowCall) -> None:
        super().__init__(call)
        self._watch = call.watch_response

    @property
    def is_stream(self) -> bool:
        return bool(sse.is_event_stream(bytes(self._held[:4096])))

    @property
    def started(self) -> bool:
        return self.is_stream or len(self._held) > _MOST_COPIED

    def feed(self, data: bytes) -> Steps[None]:
        if data:
            self._output.append(data)
        if len(self._held) <= _MOST_COPIED:
            self._held += data
        return _at_once(None)

    def finish(self) -> Steps[None]:
        self.abandon()
        return _at_once(None)

    def abandon(self) -> None:
        def check(twin: Call) -> Steps[None]:
            body = BodyGuard(twin)
            yield from body.feed(copy)
            yield from body.finish()

        if not self.finished:
            self.finished = True
            copy = bytes(self._held)
            self._watch(check, len(copy))


def _at_once(value: T) -> Steps[T]:
    yield from ()
    return value
