"""What a wire format provides."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from guardrail.cascade.state import new_id
from guardrail.conversation.exchange import MAX_VALUES, refuse_unwieldy
from guardrail.conversation.messages import Message, MessageReader, items_of
from guardrail.conversation.parts import Field, Part, Path
from guardrail.errors import InputError, InputTooLargeError
from guardrail_adapters.wire import places
from guardrail_policies.evidence import Stage

Json = dict[str, Any]

# Below these sizes a document cannot be past a limit, so it need not be walked.
_SURELY_WIELDY_BRACKETS = 64
_SURELY_WIELDY_BYTES = 500_000
RESPONSE_VALUES = 20_000_000
"""Log probabilities give a response far more values than any request has."""


@dataclass(frozen=True, slots=True)
class Request:
    """What the checks need of a request, whichever API it came in."""

    messages: list[Message]
    choices: int = 1
    continued: bool = False
    """Earlier turns exist that only the upstream holds."""
    has_effects: bool = False
    """The upstream may act or store something, so it is not called before the check ends."""


@dataclass(slots=True)
class Event:
    """One server-sent event. `raw` is how it came, and is None once it has been changed."""

    data: Any
    name: str | None = None
    raw: bytes | None = None
    extra: str = ""
    """Comments, and lines that are neither data nor a name."""
    source: Any = None
    """The object that it was read from, where it did not come as bytes."""


@dataclass(frozen=True, slots=True)
class Piece:
    """Text in an event: a `delta` to add, the `whole` of a slot so far, or a `note` on its own.

    `tokens` is what an event spells out, token by token, beyond the text that it holds.
    """

    mode: Literal["delta", "whole", "note", "tokens"]
    part: Part
    choice: int | None = 0
    """None where it belongs to no one choice."""
    channel: Hashable = None
    slot: Hashable = None
    call: Hashable = None
    """The same for every fragment of one tool call, where its name and arguments come apart."""


@dataclass(slots=True)
class Parsed:
    """What one event of a stream holds: its texts, its choices, and whether it ends anything."""

    pieces: list[Piece] = field(default_factory=list)
    choices: list[int] = field(default_factory=list)
    closing: bool = False
    """It announces an end, so it waits for the final decision."""
    last: bool = False
    failed: bool = False
    """The upstream reports an error, so its text may stop anywhere."""


class StreamFormat(ABC):
    """Reads one stream, and remembers enough of it to end it early in good form."""

    @abstractmethod
    def parse(self, data: Json) -> Parsed:
        """Find the texts in an event from the upstream."""

    @abstractmethod
    def sent(self, data: Json) -> None:
        """Note an event that the client has been sent."""

    @abstractmethod
    def refusal(self, choice: int, text: str) -> list[Event]:
        """The events that close what is open of a choice, and give `text` as its refusal."""

    @abstractmethod
    def ending(self) -> list[Event]:
        """The last events of a stream whose every choice was refused."""

    @abstractmethod
    def add_text(self, last: list[Event], choice: int, text: str) -> None:
        """Add to a choice's answer, among the `last` events of a stream, which are not yet sent."""

    def without(self, data: Json, choice: int) -> Json | None:
        """The event less one choice, or None if nothing is left."""
        return None

    def drop_text(self, data: Json) -> bool:
        """Take the model's text out of an event that reports an error. True if there was any."""
        return False


class Format(ABC):
    """One API's shapes: how to read its requests and responses, and how to refuse in it."""

    def restore(self, body: Json) -> bool:
        """Undo what an earlier refusal of ours left in a request. True if there was any."""
        return False

    @abstractmethod
    def read_request(self, body: Json) -> Request:
        """Find the messages and the settings in a request's body."""

    @abstractmethod
    def read_response(self, body: Json) -> list[Message]:
        """One message for each choice."""

    @abstractmethod
    def refuse(self, body: Json, refusals: dict[int, str], choices: int) -> Json:
        """The response with these choices refused. `body` may hold no more than a model."""

    @abstractmethod
    def add_notices(self, body: Json, position: int, notices: Sequence[str]) -> None:
        """Add to the answer of one choice, in place, unless that is structured."""

    @abstractmethod
    def stream(self, request: Json) -> StreamFormat:
        """Make the reader for one streamed response to `request`."""

    def error(self, kind: str, code: str, message: str) -> Json:
        """The body of an error response."""
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_event(self, code: str, message: str) -> Event:
        """The event that ends a stream with an error."""
        return Event(self.error("invalid_request_error", code, message))


def parse_json(raw: bytes | str, most_values: int = MAX_VALUES) -> Any:
    """Parse a body. Raises `InputError` if it is invalid, too large, or repeats a key."""
    try:
        text = raw.decode("utf-8-sig", "surrogatepass") if isinstance(raw, bytes) else raw
        refuse_many_values(text, most_values)
        document = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"the body is not valid JSON: {error.msg} (character {error.pos})"
        ) from None
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise InputError("the body is not UTF-8 JSON, or is nested too deeply") from None
    if (
        len(text) > _SURELY_WIELDY_BYTES
        or text.count("{") + text.count("[") > _SURELY_WIELDY_BRACKETS
    ):
        refuse_unwieldy(document, "the body", most_values)
    return document


def refuse_many_values(text: str, most_values: int = MAX_VALUES) -> None:
    """Raise `InputTooLargeError` if a JSON text holds too many values.

    They are counted before any is built, since building them is what takes time and memory.
    """
    if len(text) <= most_values or _fewest_values(text) <= most_values:
        return
    bare = text.replace("\\\\", "").replace('\\"', "")
    # Each value has at most two strings, its key and itself. What strings hold does not count.
    too_many_strings = bare.count('"') > 4 * most_values + 2
    if too_many_strings or _fewest_values("".join(bare.split('"')[::2])) > most_values:
        raise InputTooLargeError(f"the body is past the limit of {most_values:,} values")


def _fewest_values(text: str) -> int:
    return max(text.count(","), text.count("[") + text.count("{") - 1)


def unique_keys(pairs: list[tuple[str, Any]]) -> Json:
    """A JSON parser's `object_pairs_hook`, which refuses an object that repeats a key."""
    # With a repeated key, another parser could read the value that was not checked.
    found = dict(pairs)
    if len(found) < len(pairs):
        raise InputError("an object repeats a key")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys, strict=False)


def dump_json(document: Any) -> bytes:
    """A document as compact JSON."""
    return json.dumps(document, separators=(",", ":")).encode()


def settings_message(
    body: Json, known: tuple[str, ...], stage: Stage = "settings"
) -> list[Message]:
    """All of a request outside its `known` keys as one message, or none if that holds no text.

    Tool definitions, metadata and unknown fields go upstream too, so the rules read them.
    """
    reader = MessageReader("system", stage=stage)
    reader.read_unknown((), body, (*known, "model"), table=places.SETTINGS)
    message = reader.finish(())
    return [message] if message.parts else []


def fields_of(message: Message) -> Iterator[tuple[Part, Field]]:
    """Every field of the message as a part of its own."""
    for part in message.parts:
        yield from fields_in(part)


def fields_in(part: Part) -> Iterator[tuple[Part, Field]]:
    """Every field of `part` that holds text, as a part of its own."""
    for own in part.fields:
        if own.path and own.raw:
            yield replace(part, fields=(own,), text=own.raw), own


def types_in(path: Path, listed: object) -> set[str]:
    """The types of the objects in a list that may be absent."""
    items = items_of(path, listed or [])
    return {str(item.get("type") if isinstance(item, dict) else "") for _, item in items}


def is_unknown(part: Part) -> bool:
    """Whether a part is neither prose nor the name of a tool that is called."""
    return part.rules_only and part.tool is None


def notes_of(reader: MessageReader, path: Path = (), choice: int | None = 0) -> list[Piece]:
    """What `reader` has gathered, as pieces that are each checked on their own."""
    return [Piece("note", part, choice) for part in reader.finish(path).parts]


def counts_only(usage: Any) -> Any:
    """Usage with no text in it."""
    if not isinstance(usage, dict):
        return usage if isinstance(usage, int | float) else None
    return {
        key: counts_only(value) for key, value in usage.items() if not isinstance(value, str | list)
    }


def identity(body: Json, prefix: str, created: str | None) -> Json:
    """The id, model and time of a response that we write or finish ourselves."""
    own = {"id": body.get("id") or prefix + new_id(), "model": body.get("model") or ""}
    if created:
        own[created] = body.get(created) or int(time.time())
    return own


def index_of(holder: Json, key: str, default: int = 0) -> int:
    """The whole number under `key`, or `default` if there is none."""
    value = holder.get(key)
    if value is not None and not isinstance(value, int):
        raise InputError(f"{key} must be a number")
    return default if value is None else value


def asks_for_format(request: Json) -> bool:
    """Whether a request, of any API, wants its answer as JSON."""
    formats = [request.get("response_format"), request.get("output_format")]
    for holder in (request.get("text"), request.get("output_config")):
        formats.append(holder.get("format") if isinstance(holder, dict) else None)
    return any(own and not (isinstance(own, dict) and own.get("type") == "text") for own in formats)
