"""A guarded call in bytes: the upstream's body goes in, and what may be sent comes out."""

import contextlib
import time
from dataclasses import dataclass

from guardrail import InputError, InputTooLargeError, OverloadedError
from guardrail._runtime.steps import Steps
from guardrail_adapters.traffic.call import Call
from guardrail_adapters.traffic.relay import Relay
from guardrail_adapters.wire import sse
from guardrail_adapters.wire.base import RESPONSE_VALUES, Event, Format, dump_json, parse_json

JSON = "application/json"
EVENTS = "text/event-stream"
MAX_RESPONSE_BYTES = 128_000_000
USAGE_GRACE_SECONDS = 0.2
"""How long a blocked stream is still read, in case its usage is about to arrive."""
_USAGE_GRACE_BYTES = 256_000
_ERROR_KINDS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class HalfEventError(ConnectionError):
    """A stream's body came to its end in the middle of an event."""


@dataclass(frozen=True, slots=True)
class HttpReply:
    """A whole response that we wrote."""

    status: int
    body: bytes
    content_type: str = JSON

    def headers(self) -> dict[str, str]:
        """The content type and, for an error, whether an SDK should try again."""
        headers = {"content-type": self.content_type}
        if self.status == 429:
            headers["retry-after"] = "1"
        elif self.status >= 400:
            headers["x-should-retry"] = "false"
        return headers


def error_reply(wire: Format, status: int, code: str, message: str) -> HttpReply:
    """An error response in the shape that this API's clients read."""
    kind = _ERROR_KINDS.get(status, "invalid_request_error" if status < 500 else "api_error")
    return HttpReply(status, dump_json(wire.error(kind, code, message)))


def rejection(wire: Format, error: InputError | OverloadedError) -> HttpReply:
    """The 400, 413 or 429 for a request that could not be checked."""
    if isinstance(error, OverloadedError):
        return error_reply(wire, 429, "overloaded", str(error))
    if isinstance(error, InputTooLargeError):
        return error_reply(wire, 413, "too_large", str(error))
    return error_reply(wire, 400, "bad_request", str(error))


def refusal_reply(call: Call, as_error: bool) -> HttpReply:
    """The answer to a request that was blocked."""
    if as_error:
        return error_reply(call.wire, 400, "content_filter", call.refusal or "")
    if call.body.get("stream"):
        return HttpReply(200, b"".join(map(sse.encode, call.refused_stream())), EVENTS)
    return HttpReply(200, dump_json(call.refused_response()))


def decision_headers(call: Call, pending: bool = False) -> dict[str, str]:
    """The headers that give a call's id, action and rules."""
    return call.report.headers(pending)


def screen_error(call: Call, status: int, body: bytes) -> Steps[HttpReply | None]:
    """Check an upstream's error, since some quote what the model wrote.

    Returns the reply to send in its place, or None if it may pass as it came.
    """
    try:
        holder = {"body": parse_json(body)}
    except InputError:
        holder = {"body": body.decode(errors="replace")}
    with contextlib.suppress(InputTooLargeError):
        action = yield from call.screen_error(holder)
        if action == "redact":
            return HttpReply(status, dump_json(holder["body"]))
        if action != "block":
            return None
    message = "The upstream's error held text that the policy does not allow."
    return error_reply(call.wire, status, "upstream_error_withheld", message)


class BodyGuard:
    """Checks the body of a successful response: `feed` it bytes, and `take` what may be sent.

    The bytes themselves show whether it is a stream, whatever the request asked for. Output gathers
    until `started`, so that until then the status and headers can still say what was decided.
    """

    gives_whole_events = True

    def __init__(self, call: Call) -> None:
        self._call = call
        self._held = bytearray()
        self._output: list[bytes] = []
        self._events = sse.EventReader()
        self._relay: Relay | None = None
        self._is_whole = False
        """The body's opening has shown that it is not a stream."""
        self._bytes = 0
        self._blocked_at: tuple[float, int] | None = None
        """The time, and the count of bytes, at which the last choice was blocked."""
        self.finished = False
        self.broken_by: Exception | None = None
        """Why the stream broke off before its end. The reader sets it if the connection failed."""
        self.replacement: HttpReply | None = None
        """Once finished: what to send in place of the upstream's response, if not yet started."""

    @property
    def is_stream(self) -> bool:
        return self._relay is not None

    @property
    def started(self) -> bool:
        """Whether some of the model's text has been let go, so the response should begin."""
        return self._relay is not None and self._relay.spoke

    @property
    def blocked(self) -> bool:
        """Whether every choice of the stream has been blocked."""
        return self._blocked_at is not None

    @property
    def has_read_enough(self) -> bool:
        """Whether to stop reading: the body is too large, or is blocked and no usage is awaited."""
        if self._blocked_at is not None and self._relay is not None:
            since, size = self._blocked_at
            late = time.monotonic() - since > USAGE_GRACE_SECONDS
            return late or self._relay.ended or self._bytes - size > _USAGE_GRACE_BYTES
        return self._bytes > MAX_RESPONSE_BYTES

    @property
    def ended(self) -> bool:
        """The stream's last event has come, so the decision need not wait for the connection."""
        return self._relay is not None and self._relay.ended

    @property
    def has_output(self) -> bool:
        return bool(self._output)

    def take(self) -> bytes:
        """Hand over the bytes that have passed since the last call."""
        output = b"".join(self._output)
        self._output = []
        return output

    def feed(self, data: bytes) -> Steps[None]:
        """Take the next bytes from the upstream. They may be split anywhere."""
        self._bytes += len(data)
        if self._relay is None:
            self._held += data
            if self._is_whole:
                return
            is_stream = sse.is_event_stream(bytes(self._held[:4096]))
            if is_stream is None:  # too early to say
                return
            if not is_stream:
                self._is_whole = True
                return
            self._relay = self._call.relay()
            data = bytes(self._held)
            self._held.clear()
        yield from self._relay_events(self._relay, self._events.feed(data))

    def finish(self) -> Steps[None]:
        """Make the final decision, once there is no more to read."""
        too_large = ""
        if self._bytes > MAX_RESPONSE_BYTES:
            too_large = f"past the limit of {MAX_RESPONSE_BYTES:,} bytes"
        if self._relay is None:
            yield from self._check_whole(too_large)
        else:
            yield from self._finish_stream(self._relay, too_large)
        self.finished = True

    def abandon(self) -> None:
        """Record what was checked of a stream that nobody will read to its end."""
        if self._relay is not None:
            self._relay.abandon()

    def _finish_stream(self, relay: Relay, too_large: str) -> Steps[None]:
        if too_large:
            self._send(relay.refuse(too_large))
        is_whole = yield from self._feed_unclosed_event(relay)
        rest = yield from relay.finish()
        if self.broken_by is None and not (is_whole or relay.ended or relay.all_blocked):
            self.broken_by = HalfEventError("the upstream's stream ended inside an event")
        # A break can cut a match in two, and leave a half that no rule knows.
        if self.broken_by is None:
            self._send(rest)
        for decision in relay.decisions():
            self._call.record(decision)
        if relay.all_blocked and self._call.as_error:
            self.replacement = refusal_reply(self._call, as_error=True)

    def _feed_unclosed_event(self, relay: Relay) -> Steps[bool]:
        """Take a last event that lacks only its blank line. False if it lacks more."""
        for raw in self._events.rest():
            try:
                event = sse.decode(raw)
            except InputError:
                return False
            is_done = str(event.data).strip() == sse.DONE
            if raw.strip() and not (isinstance(event.data, dict) or is_done):
                return False
            self._send((yield from relay.feed(event)))
        return True

    def _relay_events(self, relay: Relay, raw_events: list[bytes]) -> Steps[None]:
        for raw in raw_events:
            try:
                event = sse.decode(raw)
            except InputError as error:
                self._send(relay.refuse(str(error)))
            else:
                self._send((yield from relay.feed(event)))
        if relay.all_blocked and self._blocked_at is None:
            self._blocked_at = time.monotonic(), self._bytes

    def _send(self, events: list[Event]) -> None:
        self._output += map(sse.encode, events)

    def _check_whole(self, too_large: str) -> Steps[None]:
        call = self._call
        raw = bytes(self._held)
        checked = None
        try:
            if too_large:
                raise InputTooLargeError(too_large)
            if raw.strip():
                checked = yield from call.check_response(parse_json(raw, RESPONSE_VALUES))
        except InputError as error:
            message = f"The upstream's response cannot be checked: {error}"
            self.replacement = error_reply(call.wire, 502, "unreadable_response", message)
            return
        if checked and checked.refusal is not None and call.as_error:
            self.replacement = refusal_reply(call, as_error=True)
        self._output.append(dump_json(checked.body) if checked and checked.changed else raw)
