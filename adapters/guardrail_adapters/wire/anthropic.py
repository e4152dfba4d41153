"""Anthropic Messages."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from guardrail.conversation.messages import (
    Message,
    MessageReader,
    items_of,
    malformed,
    read_message,
)
from guardrail.conversation.notices import add_notices
from guardrail.conversation.parts import Field, Part, Path
from guardrail_adapters.wire import base, places
from guardrail_adapters.wire.base import Event, Format, Json, Parsed, Piece, Request, StreamFormat
from guardrail_policies.evidence import Stage

_CONTENT_KEYS = ("content", "incomplete_content")
_ENVELOPE = (*_CONTENT_KEYS, "model", "stop_reason")
# With these the upstream stores something, runs something or spends a token.
_EFFECT_KEYS = ("mcp_servers", "thread", "container", "fallback_credit_token", "resumption")
_DELTAS: dict[str, tuple[str, Stage]] = {
    "text_delta": ("text", "response"),
    "thinking_delta": ("thinking", "reasoning"),
    "input_json_delta": ("partial_json", "tool_call"),
    "compaction_delta": ("content", "reasoning"),
}
# The API rejects a history with unsigned thinking, so a block that we cut is marked to be dropped.
_CUT_SHORT = "cut-short-by-guardrail"
_CLOSING = ("message_delta", "message_stop")
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0}


class Anthropic(Format):
    """The format of Anthropic's `/v1/messages`."""

    def restore(self, body: Json) -> bool:
        if not isinstance(body.get("messages"), list):
            return False
        found = False
        for message in body["messages"]:
            if isinstance(message, dict) and isinstance(blocks := message.get("content"), list):
                kept = [block for block in blocks if not _was_cut_short(block)]
                message["content"] = kept
                found = found or len(kept) < len(blocks)
        return found

    def read_request(self, body: Json) -> Request:
        messages = base.settings_message(body, ("messages", "system"))
        if body.get("system") is not None:
            system = MessageReader("system")
            system.read_content(("system",), body["system"])
            messages.append(system.finish(("system",)))
        for at, message in items_of(("messages",), body.get("messages")):
            messages.append(read_message(message, at))
        thread = body.get("thread")
        continued = isinstance(thread, dict) and bool(thread.get("previous_message_id"))
        return Request(messages, continued=continued, has_effects=_has_effects(body))

    def read_response(self, body: Json) -> list[Message]:
        return [_read_whole((), body)]

    def refuse(self, body: Json, refusals: dict[int, str], choices: int) -> Json:
        content = [{"type": "text", "text": refusals[0]}]
        return _message(body) | {"content": content, "stop_reason": "refusal"}

    def add_notices(self, body: Json, position: int, notices: Sequence[str]) -> None:
        if isinstance(body.get("content"), list):
            add_notices(body, notices)

    def stream(self, request: Json) -> StreamFormat:
        return _Stream(request)

    def error(self, kind: str, code: str, message: str) -> Json:
        return {"type": "error", "error": {"type": kind, "code": code, "message": message}}

    def error_event(self, code: str, message: str) -> Event:
        return _event(self.error("invalid_request_error", code, message))


def _was_cut_short(block: Any) -> bool:
    if not isinstance(block, dict) or not block.get("signature"):
        return False
    lost_its_summary = block.get("type") == "compaction" and not block.get("content")
    return lost_its_summary or block["signature"] == _CUT_SHORT


def _has_effects(body: Json) -> bool:
    tools = [tool for _, tool in items_of(("tools",), body.get("tools") or [])]
    if not all(map(_is_clients_own, tools)) or any(body.get(key) for key in _EFFECT_KEYS):
        return True
    # A tool can also be added in the course of the conversation.
    for message in body["messages"]:
        content = message.get("content")
        if isinstance(content, list) and any(map(_changes_tools, content)):
            return True
    return False


def _changes_tools(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    return block.get("type") == "tool_addition" or bool(block.get("tool_changes"))


def _is_clients_own(tool: Any) -> bool:
    return (
        isinstance(tool, dict) and "input_schema" in tool and tool.get("type") in (None, "custom")
    )


def _read_whole(path: Path, message: Any) -> Message:
    if not isinstance(message, dict):
        raise malformed(path, "an object", message)
    reader = MessageReader("assistant")
    for key in _CONTENT_KEYS:
        reader.read_content((*path, key), message.get(key) or [])
    reader.read_unknown(path, message, _ENVELOPE, table=places.ANTHROPIC_MESSAGE)
    return reader.finish(path)


def _message(body: Json) -> Json:
    usage = _NO_USAGE | (base.counts_only(body.get("usage")) or {})
    shell = {"type": "message", "role": "assistant", "stop_reason": None, "stop_sequence": None}
    return base.identity(body, "msg_", None) | shell | {"content": [], "usage": usage}


def _event(data: Json) -> Event:
    return Event(data, data["type"])


class _Stream(StreamFormat):
    def __init__(self, request: Json) -> None:
        self._message = _message({"model": request.get("model")})
        self._started = False
        self._spoke = False
        self._blocks = 0
        self._open: set[int] = set()
        self._unsigned: set[int] = set()
        self._starts: dict[int, Json] = {}
        self._left_out: Counter[int] = Counter()
        """How often each index was given up, after which the next block takes it."""

    def parse(self, data: Json) -> Parsed:
        kind = data.get("type")
        parsed = Parsed(choices=[0], last=kind == "message_stop", failed=kind == "error")
        parsed.closing = kind in _CLOSING
        rest = MessageReader("assistant", fragment=True)
        index = base.index_of(data, "index")
        known = ""
        place = index, self._left_out[index]
        if kind == "message_start":
            known = "message"
            parsed.pieces += _pieces(_read_whole((known,), data.get(known)), None)
            self._message = _message(data[known])
        elif kind == "content_block_start":
            known = "content_block"
            block = MessageReader("assistant", fragment=True)
            if visible := block.read_block((known,), data.get(known)):
                block.add(visible.path, "response", [visible])
            self._starts[index] = data[known] if isinstance(data[known], dict) else {}
            # The upstream makes these for itself, so holding them only stalls the answer.
            is_upstreams = self._starts[index].get("type") in ("server_tool_use", "compaction")
            parsed.pieces += _pieces(block.finish((known,)), place, as_notes=is_upstreams)
        elif kind == "content_block_stop" and data.get("incomplete"):
            self._left_out[index] += 1
        elif kind == "message_delta":
            known = "delta"
            table = places.ANTHROPIC_MESSAGE
            rest.read_unknown((known,), data.get(known), ("stop_reason",), table=table)
            usage = base.counts_only(data.get("usage")) or {}
            self._message["usage"] |= {
                name: count for name, count in usage.items() if count is not None
            }
        elif data.get("delta") is not None:
            known = "delta"
            parsed.pieces += _delta_pieces(data[known], place, rest, self._starts.get(index, {}))
        rest.read_unknown((), data, (known,), table=places.ANTHROPIC_EVENT)
        parsed.pieces += base.notes_of(rest)
        return parsed

    def sent(self, data: Json) -> None:
        kind = data.get("type")
        index = base.index_of(data, "index")
        self._started |= kind == "message_start"
        if kind == "content_block_start":
            self._open.add(index)
            self._blocks += 1
            if isinstance(block := data["content_block"], dict) and block.get("type") == "thinking":
                self._unsigned.add(index)
        elif kind == "content_block_stop":
            self._open.discard(index)
            self._unsigned.discard(index)
            if data.get("incomplete"):  # the SDK takes such a block out of the content
                self._blocks -= 1
        elif isinstance(data.get("delta"), dict):
            self._spoke |= bool(data["delta"].get("text"))
            if data["delta"].get("signature"):
                self._unsigned.discard(index)

    def refusal(self, choice: int, text: str) -> list[Event]:
        text = f"\n\n{text}" if self._spoke else text
        events: list[Json] = []
        if not self._started:
            events.append({"type": "message_start", "message": self._message})
        for index in sorted(self._open):
            if index in self._unsigned:
                mark = {"type": "signature_delta", "signature": _CUT_SHORT}
                events.append({"type": "content_block_delta", "index": index, "delta": mark})
            events.append({"type": "content_block_stop", "index": index})
        return list(map(_event, [*events, *_text_block(self._blocks, text)]))

    def add_text(self, last: list[Event], choice: int, text: str) -> None:
        kinds = [event.data.get("type") if isinstance(event.data, dict) else "" for event in last]
        place = next((at for at, kind in enumerate(kinds) if kind in _CLOSING), len(last))
        index = self._blocks
        last[place:place] = map(_event, _text_block(index, f"\n\n{text}" if self._spoke else text))

    def ending(self) -> list[Event]:
        delta = {"stop_reason": "refusal", "stop_sequence": None}
        stop = {"type": "message_delta", "delta": delta, "usage": self._message["usage"]}
        return [_event(stop), _event({"type": "message_stop"})]


def _text_block(index: int, text: str) -> list[Json]:
    at = {"index": index}
    return [
        {"type": "content_block_start", **at, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", **at, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", **at},
    ]


def _pieces(message: Message, place: Hashable, as_notes: bool = False) -> list[Piece]:
    pieces = []
    for part in message.parts:
        if part.fields[0].is_object and part.text == "{}":  # the input of a call that is to come
            continue
        if as_notes or base.is_unknown(part) or part.stage == "hosted_result":
            pieces.append(Piece("note", part))
        else:
            pieces += [_delta(alone, (place, own.path)) for alone, own in base.fields_in(part)]
    return pieces


def _delta(part: Part, tool_key: object) -> Piece:
    # The signature of a thinking block follows its text, so streamed thinking counts as signed.
    part = replace(part, editable=False) if part.stage == "reasoning" else part
    is_prose = part.stage in ("response", "reasoning") and not part.rules_only
    key = part.stage if is_prose else tool_key
    return Piece("delta", part, 0, key, key)


def _delta_pieces(delta: Any, place: Hashable, rest: MessageReader, start: Json) -> list[Piece]:
    """The texts in one delta of a block. `start` is the block as it began."""
    kind = delta.get("type") if isinstance(delta, dict) else None
    if kind == "citations_delta":
        rest.read_unknown(("delta",), delta, table=places.ANTHROPIC_DELTA)
        return []
    key, stage = _DELTAS.get(str(kind), ("", "response"))
    if stage == "tool_call" and start.get("type") == "server_tool_use":
        stage = "hosted_call"
    pieces = []
    if key and isinstance(delta.get(key), str):
        tool = start.get("name")
        own = Field(("delta", key), delta[key], is_json=stage == "tool_call")
        part = Part(
            "delta", stage, (own,), own.raw, of_tool=tool if isinstance(tool, str) else None
        )
        if kind == "compaction_delta":
            signed = start.get("signature") is not None or bool(delta.get("signature"))
            part = replace(part, editable=not signed, signed_block=("delta",) if signed else None)
            pieces.append(Piece("delta", part, 0, (place, key), (place, key)))
        else:
            pieces.append(_delta(part, place))
    unknown = MessageReader("assistant")
    unknown.read_unknown(("delta",), delta, (key,) if pieces else (), table=places.ANTHROPIC_DELTA)
    for other, other_field in base.fields_of(unknown.finish(())):
        pieces.append(_delta(other, (place, other_field.path)))
    return pieces
