"""OpenAI Chat Completions, and the legacy Completions whose envelope it shares."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from guardrail.conversation.messages import (
    Message,
    MessageReader,
    items_of,
    malformed,
    read_message,
)
from guardrail.conversation.notices import add_notices
from guardrail.conversation.parts import Path
from guardrail.errors import InputError
from guardrail_adapters.wire import base, places
from guardrail_adapters.wire.base import Event, Format, Json, Parsed, Piece, Request, StreamFormat
from guardrail_adapters.wire.chat_calls import StreamedCalls
from guardrail_adapters.wire.sse import DONE
from guardrail_adapters.wire.tokens import tokens_ahead

_ENVELOPE = ("choices", "object", "model", "system_fingerprint", "service_tier")
_MOST_CHOICES = 1_024


class Chat(Format):
    """The format of `/v1/chat/completions`."""

    def read_request(self, body: Json) -> Request:
        listed = items_of(("messages",), body.get("messages"))
        messages = [read_message(message, at) for at, message in listed]
        hosts_tools = not base.types_in(("tools",), body.get("tools")) <= {"function", "custom"}
        searches = body.get("web_search_options") is not None
        effects = bool(body.get("store")) or searches or hosts_tools
        settings = base.settings_message(body, ("messages",))
        return Request(settings + messages, _choices(body, 1), has_effects=effects)

    def read_response(self, body: Json) -> list[Message]:
        envelope = MessageReader("assistant")
        envelope.read_unknown((), body, _ENVELOPE, table=places.CHAT_ENVELOPE)
        shared = envelope.finish(()).parts
        listed = items_of(("choices",), body.get("choices") or [])
        messages = [_read_choice(at, choice).finish(at) for at, choice in listed]
        messages = messages or [Message("assistant")]
        for message in messages:
            message.parts += shared
        return messages

    def refuse(self, body: Json, refusals: dict[int, str], choices: int) -> Json:
        listed: list[Json] = list(body.get("choices") or [{} for _ in range(choices)])
        for position, text in refusals.items():
            index = base.index_of(listed[position], "index", position)
            listed[position] = {**self._said(text, "message"), **_filtered(index)}
        if len(refusals) < len(listed):
            return body | {"choices": listed}
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        if "choices" in body:
            usage = base.counts_only(body.get("usage"))
        return self._envelope(body, streamed=False) | {"choices": listed, "usage": usage}

    def add_notices(self, body: Json, position: int, notices: Sequence[str]) -> None:
        for choice in (body.get("choices") or [])[position : position + 1]:
            if isinstance(choice.get("message"), dict):
                add_notices(choice["message"], notices)
            elif "text" in choice:
                add_notices(choice, notices, "text")

    def stream(self, request: Json) -> StreamFormat:
        return _Stream(self, request)

    def _said(self, text: str, key: str, with_role: bool = True) -> Json:
        if with_role:
            return {key: {"role": "assistant", "content": text}}
        return {key: {"content": text}}

    def _envelope(self, body: Json, streamed: bool) -> Json:
        kind = "chat.completion.chunk" if streamed else "chat.completion"
        return base.identity(body, "chatcmpl-", "created") | {"object": kind}


class Completions(Chat):
    """The format of the legacy `/v1/completions`, which has a prompt in place of messages."""

    def read_request(self, body: Json) -> Request:
        reader = MessageReader("user")
        prompt = body.get("prompt")
        if isinstance(prompt, list):
            prompts = list(items_of(("prompt",), prompt))
        else:
            prompts = [(("prompt",), prompt or "")]
        for at, text in prompts:
            if not isinstance(text, str):
                raise InputError("prompt must be text: token ids cannot be checked")
            reader.read_content(at, text)
        messages = [*base.settings_message(body, ("prompt",)), reader.finish(("prompt",))]
        return Request(messages, _choices(body, len(prompts)))

    def _said(self, text: str, key: str, with_role: bool = True) -> Json:
        return {"text": text}

    def _envelope(self, body: Json, streamed: bool) -> Json:
        return base.identity(body, "cmpl-", "created") | {"object": "text_completion"}


def _choices(body: Json, prompts: int) -> int:
    count = max(1, base.index_of(body, "n", 1)) * max(1, prompts)
    if count > _MOST_CHOICES:
        raise InputError(f"{count:,} choices is past the limit of {_MOST_CHOICES:,}")
    return count


def _filtered(index: int) -> Json:
    return {"index": index, "logprobs": None, "finish_reason": "content_filter"}


def _read_choice(path: Path, choice: Any, fragment: bool = False) -> MessageReader:
    if not isinstance(choice, dict):
        raise malformed(path, "an object", choice)
    reader = MessageReader("assistant", fragment)
    for key in ("message", "delta"):
        if isinstance(choice.get(key), dict):
            reader.read_keys((*path, key), choice[key])
        elif choice.get(key) is not None:
            raise malformed((*path, key), "an object", choice[key])
    if choice.get("text") is not None:
        reader.read_content((*path, "text"), choice["text"])
    reader.read_unknown(path, choice, ("message", "delta", "text", "finish_reason"))
    return reader


class _Stream(StreamFormat):
    def __init__(self, wire: Chat, request: Json) -> None:
        self._wire = wire
        self._first: Json = {"model": request.get("model")}
        options = request.get("stream_options")
        self._usage_asked = isinstance(options, dict) and bool(options.get("include_usage"))
        self._usage: Any = None
        self._started = False
        self._calls: defaultdict[int, StreamedCalls] = defaultdict(StreamedCalls)
        self._with_role: set[int] = set()
        self._with_text: set[int] = set()

    def parse(self, data: Json) -> Parsed:
        if not self._started and data.get("id"):
            self._first = data
            self._started = True
        self._usage = data.get("usage") or self._usage
        envelope = MessageReader("assistant")
        envelope.read_unknown((), data, _ENVELOPE, table=places.CHAT_ENVELOPE)
        parsed = Parsed(base.notes_of(envelope, choice=None))
        parsed.failed = bool(data.get("error")) or data.get("object") == "error"
        for position, (at, choice) in enumerate(items_of(("choices",), data.get("choices") or [])):
            message = _read_choice(at, choice, fragment=True).finish(at)
            index = base.index_of(choice, "index", position)
            parsed.choices.append(index)
            parsed.closing |= bool(choice.get("finish_reason"))
            parsed.failed |= choice.get("finish_reason") == "error"
            parsed.pieces += self._pieces(choice, index, message)
        parsed.closing |= not parsed.choices and bool(data.get("usage"))
        outside = {key: value for key, value in data.items() if key != "choices"}
        parsed.pieces += tokens_ahead(outside, parsed.pieces, None)
        return parsed

    def _pieces(self, choice: Json, index: int, message: Message) -> list[Piece]:
        pieces = []
        calls: dict[Path, Hashable] = {}
        for position, call in enumerate((choice.get("delta") or {}).get("tool_calls") or []):
            call_key, names = self._calls[index].add(call, position)
            calls["delta", position] = call_key
            pieces += [Piece("note", name, index) for name in names]
        for position, call in enumerate((choice.get("message") or {}).get("tool_calls") or []):
            calls["message", position] = base.index_of(call, "index", position), 0
        for part, own in base.fields_of(message):
            inside = own.path[2:]
            stands_alone = inside[0] != "delta" or inside[1] == "annotations"
            if base.is_unknown(part) and stands_alone:
                pieces.append(Piece("note", part, index))
                continue
            key = _channel(inside, part.stage, calls)
            whole = inside[0] == "message"
            call = _call(inside, calls) if part.stage == "tool_call" else None
            pieces.append(Piece("whole" if whole else "delta", part, index, key, key, call))
        return pieces + tokens_ahead(choice, pieces, index)

    def drop_text(self, data: Json) -> bool:
        choices = [choice for choice in data.get("choices") or [] if choice]
        for choice in choices:
            choice.pop("message", None)
            if "text" in choice:
                choice["text"] = ""
            choice["delta"] = {}
        return bool(choices)

    def sent(self, data: Json) -> None:
        self._started = True
        for position, choice in enumerate(data.get("choices") or []):
            index = base.index_of(choice, "index", position)
            delta = choice.get("delta") or {}
            if delta.get("role"):
                self._with_role.add(index)
            if delta.get("content") or choice.get("text"):
                self._with_text.add(index)

    def without(self, data: Json, choice: int) -> Json | None:
        # A choice's place is kept empty until the event is sent, so that paths into it hold.
        data["choices"] = [
            None if own is None or base.index_of(own, "index", position) == choice else own
            for position, own in enumerate(data["choices"])
        ]
        return data if any(data["choices"]) or data.get("usage") else None

    def refusal(self, choice: int, text: str) -> list[Event]:
        text = f"\n\n{text}" if choice in self._with_text else text
        said = self._wire._said(text, "delta", choice not in self._with_role)
        nothing: Json = {"delta": {}} if "delta" in said else {"text": ""}
        return [
            self._chunk([said | _filtered(choice) | {"finish_reason": None}]),
            self._chunk([nothing | _filtered(choice)]),
        ]

    def add_text(self, last: list[Event], choice: int, text: str) -> None:
        added, _ = self.refusal(choice, text)
        for place, event in enumerate(last):
            listed = event.data.get("choices") or [] if isinstance(event.data, dict) else []
            for position, own in enumerate(listed):
                if own.get("finish_reason") and base.index_of(own, "index", position) == choice:
                    holder, key = (own, "text") if "text" in own else (own.get("delta"), "content")
                    if holder and holder.get(key):  # its last words come with its end
                        holder[key] += f"\n\n{text}"
                        event.raw = None
                    else:
                        last.insert(place, added)
                    return
        last.insert(sum(isinstance(event.data, dict) for event in last), added)

    def ending(self) -> list[Event]:
        usage = base.counts_only(self._usage)
        if usage is None and self._usage_asked and not self._started:  # the model was never called
            usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        if not usage:
            return [Event(DONE)]
        return [self._chunk([], usage=usage), Event(DONE)]

    def _chunk(self, choices: list[Json], **more: Any) -> Event:
        self._first = self._wire._envelope(self._first, streamed=True)
        return Event(self._first | {"choices": choices, **more})


def _call(inside: Path, calls: dict[Path, Hashable]) -> Hashable:
    return calls[inside[0], inside[2]] if inside[1] == "tool_calls" else inside[1]


def _channel(inside: Path, stage: str, calls: dict[Path, Hashable]) -> Hashable:
    """The same key for every fragment of one text, wherever in its event a fragment stands."""
    if inside[0] == "text":
        return "text", stage
    if inside[1] == "tool_calls":
        return "tool_calls", calls[inside[0], inside[2]], *inside[3:]
    if inside[1] == "function_call":
        return inside[1:]
    named = tuple(step for step in inside[1:] if isinstance(step, str))
    if named in (("content",), ("content", "text")):
        return "content", stage
    return *named, stage
