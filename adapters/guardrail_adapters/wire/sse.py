"""Server-sent events, from bytes that may be split anywhere."""

import re

from guardrail.errors import InputError
from guardrail_adapters.wire.base import RESPONSE_VALUES, Event, dump_json, parse_json

DONE = "[DONE]"

_LINE_END = re.compile(r"\r\n|\r|\n")
_EVENT_END = re.compile(rb"(?>\r\n|\r|\n){2}")
_OPENINGS = (b"data:", b"event:", b"id:", b"retry:", b":")
_BOM = b"\xef\xbb\xbf"


def is_event_stream(opening: bytes) -> bool | None:
    """Whether a body that starts so is a stream, or None if it is too early to say."""
    start = opening.removeprefix(_BOM).lstrip()
    if start.startswith(_OPENINGS):
        return True
    undecided = _BOM.startswith(opening) or any(known.startswith(start) for known in _OPENINGS)
    return None if undecided else False


class EventReader:
    """Cuts a stream of bytes into its events."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._searched = 0

    def feed(self, data: bytes) -> list[bytes]:
        """The events that are now whole, each with its closing blank line."""
        self._buffer += data
        events = []
        start = 0
        for end in _EVENT_END.finditer(self._buffer, max(0, self._searched - 4)):
            if end.end() == len(self._buffer) and self._buffer.endswith(b"\r"):
                break  # a line feed may follow
            events.append(bytes(self._buffer[start : end.end()]))
            start = end.end()
        if start:
            self._buffer = self._buffer[start:]
        self._searched = len(self._buffer)
        return events

    def rest(self) -> list[bytes]:
        """Hand over the last event if its closing blank line never came."""
        rest = bytes(self._buffer)
        self._buffer = bytearray()
        return [rest] if rest else []


def decode(raw: bytes) -> Event:
    """Parse the bytes of one event. Data that is not a JSON object stays a string."""
    event = Event(None, raw=raw)
    data = []
    extra = []
    for line in _LINE_END.split(raw.removeprefix(_BOM).decode(errors="replace")):
        key, _, value = line.partition(":")
        if key == "data":
            data.append(value.removeprefix(" "))
        elif key == "event" and event.name is None:
            event.name = value.removeprefix(" ")
        elif line:
            extra.append(line)
    event.extra = "\n".join(extra)
    if data:
        text = "\n".join(data)
        event.data = parse_json(text, RESPONSE_VALUES) if text.lstrip().startswith("{") else text
        if isinstance(event.data, str) and text.lstrip()[:1] in ('"', "[") and text.strip() != DONE:
            raise InputError("an event's data is not a JSON object")
    return event


def encode(event: Event) -> bytes:
    """The bytes of an event: those that it came as, unless it has been changed."""
    if event.raw is not None:
        return event.raw
    lines = [f"event: {event.name}"] if event.name else []
    lines += event.extra.splitlines()
    if event.data is not None:
        text = event.data if isinstance(event.data, str) else dump_json(event.data).decode()
        lines += [f"data: {line}" for line in _LINE_END.split(text)]
    return "\n".join([*lines, "", ""]).encode(errors="replace")
