"""Anthropic Messages."""

from dataclasses import replace
from typing import Any

from guardrail.messages import Message, MessageReader, items_of, malformed, read_message
from guardrail.parts import Field, Part, Path
from guardrail_adapters.wire import base
from guardrail_adapters.wire.base import Event, Format, Json, Parsed, Piece, Request, StreamFormat
from guardrail_policies.evidence import Stage

_ENVELOPE = ("content", "model", "stop_reason")
_DELTAS: dict[str, tuple[str, Stage]] = {
    "text_delta": ("text", "response"),
    "thinking_delta": ("thinking", "reasoning"),
    "input_json_delta": ("partial_json", "tool_call"),
}
# The API rejects a history with unsigned thinking, so a block that we cut is marked to be dropped.
_CUT_SHORT = "cut-short-by-guardrail"
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0}


class Anthropic(Format):
    def restore(self, body: Json) -> bool:
        found = False
        for message in body["messages"] if isinstance(body.get("messages"), list) else ():
            if isinstance(message, dict) and isinstance(blocks := message.get("content"), list):
                kept = [
                    b for b in blocks if not isinstance(b, dict) or b.get("signature") != _CUT_SHORT
                ]
                message["content"], found = kept, found or len(kept) < len(blocks)
        return found

    def read_request(self, body: Json) -> Request:
        messages = base.settings_message(body, ("messages", "system"))
        if body.get("system") is not None:
            system = MessageReader("system")
            system.read_content(("system",), body["system"])
            messages.append(system.finish(("system",)))
        messages += [read_message(m, at) for at, m in items_of(("messages",), body.get("messages"))]
        tools = [tool for _, tool in items_of(("tools",), body.get("tools") or [])]
        run_upstream = any(not isinstance(t, dict) or "input_schema" not in t for t in tools)
        return Request(messages, has_effects=run_upstream or bool(body.get("mcp_servers")))

    def read_response(self, body: Json) -> list[Message]:
        return [_read_whole((), body)]

    def refuse(self, body: Json, refusals: dict[int, str], choices: int) -> Json:
        content = [{"type": "text", "text": refusals[0]}]
        return _message(body) | {"content": content, "stop_reason": "refusal"}

    def stream(self, request: Json) -> StreamFormat:
        return _Stream(request)

    def error(self, kind: str, code: str, message: str) -> Json:
        return {"type": "error", "error": {"type": kind, "code": code, "message": message}}

    def error_event(self, code: str, message: str) -> Event:
        return _event(self.error("invalid_request_error", code, message))


def _read_whole(path: Path, message: Any) -> Message:
    if not isinstance(message, dict):
        raise malformed(path, "an object", message)
    reader = MessageReader("assistant")
    reader.read_content((*path, "content"), message.get("content") or [])
    reader.read_unknown(path, message, _ENVELOPE)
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
        self._started = self._spoke = False
        self._blocks = 0
        self._open: set[int] = set()
        self._unsigned: set[int] = set()
        self._run_upstream: set[int] = set()

    def parse(self, data: Json) -> Parsed:
        kind = data.get("type")
        parsed = Parsed(choices=[0], last=kind == "message_stop")
        parsed.closing = kind in ("message_delta", "message_stop")
        rest, index = MessageReader("assistant", fragment=True), base.index_of(data, "index")
        known = ""
        if kind == "message_start":
            known = "message"
            parsed.pieces += _pieces(_read_whole((known,), data.get(known)), None)
            self._message = _message(data[known])
        elif kind == "content_block_start":
            known, block = "content_block", MessageReader("assistant", fragment=True)
            if visible := block.read_block((known,), data.get(known)):
                block.add(visible.path, "response", [visible])
            parsed.pieces += _pieces(block.finish((known,)), index)
            if isinstance(data[known], dict) and data[known].get("type") == "server_tool_use":
                # The upstream runs this tool itself, so holding it only stalls the answer.
                self._run_upstream.add(index)
                parsed.pieces = [replace(piece, mode="note") for piece in parsed.pieces]
        elif kind == "message_delta":
            known = "delta"
            rest.read_unknown((known,), data.get(known), ("stop_reason",))
            self._message["usage"] |= {
                k: v
                for k, v in (base.counts_only(data.get("usage")) or {}).items()
                if v is not None
            }
        elif data.get("delta") is not None:
            known = "delta"
            parsed.pieces += _delta_pieces(data[known], index, rest, index in self._run_upstream)
        rest.read_unknown((), data, (known,))
        parsed.pieces += base.notes_of(rest)
        return parsed

    def sent(self, data: Json) -> None:
        kind, index = data.get("type"), base.index_of(data, "index")
        self._started |= kind == "message_start"
        if kind == "content_block_start":
            self._open.add(index)
            self._blocks += 1
            if isinstance(block := data["content_block"], dict) and block.get("type") == "thinking":
                self._unsigned.add(index)
        elif kind == "content_block_stop":
            self._open.discard(index)
        elif isinstance(data.get("delta"), dict):
            self._spoke |= bool(data["delta"].get("text"))
            if data["delta"].get("signature"):
                self._unsigned.discard(index)

    def refusal(self, choice: int, text: str) -> list[Event]:
        at, text = {"index": self._blocks}, f"\n\n{text}" if self._spoke else text
        events: list[Json] = (
            [] if self._started else [{"type": "message_start", "message": self._message}]
        )
        for index in sorted(self._open):
            if index in self._unsigned:
                mark = {"type": "signature_delta", "signature": _CUT_SHORT}
                events.append({"type": "content_block_delta", "index": index, "delta": mark})
            events.append({"type": "content_block_stop", "index": index})
        events += [
            {"type": "content_block_start", **at, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", **at, "delta": {"type": "text_delta", "text": text}},
            {"type": "content_block_stop", **at},
        ]
        return list(map(_event, events))

    def ending(self) -> list[Event]:
        delta = {"stop_reason": "refusal", "stop_sequence": None}
        stop = {"type": "message_delta", "delta": delta, "usage": self._message["usage"]}
        return [_event(stop), _event({"type": "message_stop"})]


def _pieces(message: Message, index: int | None) -> list[Piece]:
    pieces = []
    for part, own in base.fields_of(message):
        if base.is_unknown(part):
            pieces.append(Piece("note", part))
        elif not (own.is_object and own.raw == "{}"):
            pieces.append(_delta(part, (index, own.path)))
    return pieces


def _delta(part: Part, tool_key: object) -> Piece:
    # The signature of a thinking block follows its text, so streamed thinking counts as signed.
    part = replace(part, editable=False) if part.stage == "reasoning" else part
    key = tool_key if part.stage == "tool_call" or part.rules_only else part.stage
    return Piece("delta", part, 0, key, key)


def _delta_pieces(delta: Any, index: int, rest: MessageReader, run_upstream: bool) -> list[Piece]:
    kind = delta.get("type") if isinstance(delta, dict) else None
    if kind == "citations_delta":
        rest.read_unknown(("delta",), delta)
        return []
    key, stage = _DELTAS.get(str(kind), ("", "response"))
    pieces = []
    if key and isinstance(delta.get(key), str) and not run_upstream:
        own = Field(("delta", key), delta[key], is_json=stage == "tool_call")
        pieces.append(_delta(Part("delta", stage, (own,), own.raw), index))
    unknown = MessageReader("assistant")
    unknown.read_unknown(("delta",), delta, (key,) if pieces else ())
    return pieces + [_delta(p, (index, f.path)) for p, f in base.fields_of(unknown.finish(()))]
