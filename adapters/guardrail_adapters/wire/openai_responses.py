"""OpenAI Responses."""

import re
from collections.abc import Sequence
from typing import Any

from guardrail.cascade.state import new_id
from guardrail.conversation.editing import thawed
from guardrail.conversation.messages import Message, MessageReader, items_of
from guardrail.conversation.notices import BREAK, is_structured, with_notices
from guardrail.conversation.parts import Field, Part, Path
from guardrail.conversation.places import TYPED
from guardrail_adapters.wire import base, places
from guardrail_adapters.wire.base import Event, Format, Json, Parsed, Piece, Request, StreamFormat
from guardrail_adapters.wire.response_items import (
    NAMED_CALLS,
    SPOKEN,
    call_stage,
    read_input,
    read_item,
)
from guardrail_adapters.wire.tokens import tokens_ahead
from guardrail_policies.evidence import Stage

_ENVELOPE = ("output", "object", "model", "status", "service_tier", "previous_response_id")
# A response repeats these from the request, so they are the client's text and not the model's.
_ECHOED = (
    "tools", "tool_choice", "text", "metadata", "prompt", "user", "safety_identifier",
    "prompt_cache_key",
)  # fmt: skip
# A stored prompt or an earlier response may bring tools of its own.
_EFFECT_KEYS = ("background", "conversation", "prompt", "previous_response_id")
# These items add tools, or let a call go ahead.
_EFFECT_ITEMS = {
    "additional_tools", "tool_search_output", "configuration_update", "mcp_approval_response",
    "item_reference",
}  # fmt: skip
_RETAINED_STAGES: dict[str, Stage] = {"user": "request", "system": "system", "developer": "system"}
# For each kind of streamed text: its stage, its list in the item, and its key once whole.
_STREAMED: dict[str, tuple[Stage, str | None, str]] = {
    "response.output_text": ("response", "content", "text"),
    "response.refusal": ("response", "content", "refusal"),
    "response.reasoning_text": ("reasoning", "content", "text"),
    "response.reasoning_summary_text": ("reasoning", "summary", "text"),
    "response.function_call_arguments": ("tool_call", None, "arguments"),
    "response.mcp_call_arguments": ("tool_call", None, "arguments"),
    "response.custom_tool_call_input": ("tool_call", None, "input"),
}
# For each built-in tool that streams: the key of its text once whole.
_TOOL_TEXTS = {
    "response.code_interpreter_call_code": "code",
    "response.shell_call_command": "command",
    "response.shell_call_output_content": "output",
}
# The upstream never saw a request that we refused, so its id carries the one to go on from.
_OWN_ID = re.compile(r"resp_refused_[0-9a-f]{24}_(.*)")
_COMPACTION = "response.compaction"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Format):
    """The format of `/v1/responses`."""

    def restore(self, body: Json) -> bool:
        own = _OWN_ID.fullmatch(str(body.get("previous_response_id")))
        if own:
            body["previous_response_id"] = own[1] or None
        return bool(own)

    def read_request(self, body: Json) -> Request:
        messages = base.settings_message(body, ("input", "instructions", "previous_response_id"))
        for key in ("instructions", "input"):
            if isinstance(body.get(key), str):
                reader = MessageReader("user" if key == "input" else "system")
                reader.read_content((key,), body[key])
                messages.append(reader.finish((key,)))
            elif body.get(key) is not None:
                messages += [read_input(at, item) for at, item in items_of((key,), body[key])]
        return Request(
            messages,
            continued=bool(body.get("previous_response_id") or body.get("conversation")),
            has_effects=_has_effects(body),
        )

    def read_response(self, body: Json) -> list[Message]:
        reader = MessageReader("assistant")
        texts = []
        is_compaction = body.get("object") == _COMPACTION
        for at, item in items_of(("output",), body.get("output") or []):
            role = str(item.get("role")) if is_compaction and isinstance(item, dict) else ""
            if role in _RETAINED_STAGES:  # the caller's own turn, which comes back as it was sent
                reader.read_unknown(at, item, stage=_RETAINED_STAGES[role], table=places.ITEM)
            else:
                texts += read_item(reader, at, item)
        if texts:  # clients show the text of all items as one
            reader.add(("output",), "response", texts)
        _read_envelope(reader, (), body)
        return [reader.finish(())]

    def refuse(self, body: Json, refusals: dict[int, str], choices: int) -> Json:
        return _incomplete(body, [_text_item(refusals[0])])

    def add_notices(self, body: Json, position: int, notices: Sequence[str]) -> None:
        parts = self.read_response(body)[0].parts
        spoken = "".join(p.text for p in parts if p.stage == "response" and not p.rules_only)
        is_answer = isinstance(body.get("output"), list) and body.get("object") != _COMPACTION
        if is_answer and not is_structured(spoken):
            body["output"].append(_text_item(BREAK * bool(spoken) + with_notices(None, notices)))

    def stream(self, request: Json) -> StreamFormat:
        return _Stream(request)

    def error_event(self, code: str, message: str) -> Event:
        # The SDK raises only on an `error` key; the API's own error event has the rest.
        error = self.error("invalid_request_error", code, message)
        return Event({"type": "error", "code": code, "message": message, **error}, "error")


def _has_effects(body: Json) -> bool:
    stores = body.get("store") is not False  # the API stores a response unless it is told not to
    hosts_tools = not base.types_in(("tools",), body.get("tools")) <= {"function", "custom"}
    items = body["input"] if isinstance(body.get("input"), list) else []
    adds_tools = not _EFFECT_ITEMS.isdisjoint(base.types_in(("input",), items))
    return stores or hosts_tools or adds_tools or any(body.get(key) for key in _EFFECT_KEYS)


def _read_envelope(reader: MessageReader, path: Path, body: Json) -> None:
    known = (*_ENVELOPE, *_ECHOED, "instructions")
    reader.read_unknown(path, body, known, table=places.RESPONSES_ENVELOPE)
    echoed = {key: body.get(key) for key in _ECHOED}
    reader.read_unknown(path, echoed, stage="settings", table=places.SETTINGS)
    at = (*path, "instructions")
    reader.read_unknown(at, body.get("instructions"), stage="system", table=places.ITEM)


def _text_item(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
    shell = {"type": "message", "role": "assistant", "status": "completed"}
    return {"id": f"msg_{new_id()}", **shell, "content": content}


def _incomplete(body: Json, output: list[Json]) -> Json:
    own_id = f"resp_refused_{new_id()}_{body.get('previous_response_id') or ''}"
    return base.identity(body, "resp_", "created_at") | {
        "id": body.get("id") or own_id,
        "object": "response",
        "status": "incomplete",
        "incomplete_details": {"reason": "content_filter"},
        "error": None,
        "output": output,
        "parallel_tool_calls": bool(body.get("parallel_tool_calls", True)),
        "tool_choice": "auto",
        "tools": [],
        "usage": base.counts_only(body.get("usage")),
    }


def _piece(mode: Any, part: Part, slot: Path) -> Piece:
    """A slot is a text's place in the final `output`, which every event that repeats it shares."""
    if part.stage == "tool_call":
        return Piece(mode, part, 0, slot, slot, call=slot[:1])
    return Piece(mode, part, 0, part.stage, slot)


class _Stream(StreamFormat):
    def __init__(self, request: Json) -> None:
        self._response: Json = {key: request.get(key) for key in ("model", "previous_response_id")}
        self._sequence = -1
        self._started = False
        self._items: dict[int, Json] = {}
        self._unfinished: set[int] = set()
        self._texts: dict[tuple[int, int], list[str]] = {}

    def parse(self, data: Json) -> Parsed:
        kind = str(data.get("type"))
        family, _, step = kind.rpartition(".")
        parsed = Parsed(choices=[0], closing=kind in _LAST_EVENTS, last=kind in _LAST_EVENTS)
        parsed.failed = kind in ("error", "response.failed") or bool(data.get("error"))
        rest = MessageReader("assistant", fragment=True)
        item = base.index_of(data, "output_index")
        known = ""
        if isinstance(response := data.get("response"), dict):
            known = "response"
            self._response = self._response | response
            _read_envelope(rest, (known,), response)
            for at, own in items_of((known, "output"), response.get("output") or []):
                parsed.pieces += _wholes(at, own, (at[-1],), is_item=True)
        elif family == "response.output_item":
            known = "item"
            parsed.pieces += _wholes((known,), data.get(known), (item,), is_item=True)
        elif family in ("response.content_part", "response.reasoning_summary_part"):
            known = "part"
            within = "content" if family.endswith("content_part") else "summary"
            slot = (item, within, base.index_of(data, f"{within}_index"))
            parsed.pieces += _wholes((known,), data.get(known), slot, is_item=False)
        elif family in _STREAMED:
            stage, holder, key = _STREAMED[family]
            place = (holder, base.index_of(data, f"{holder}_index")) if holder else ()
            source = "delta" if step == "delta" else key
            if isinstance(data.get(source), str):
                known = source
                own = Field((source,), data[source], is_json=key == "arguments")
                part = Part(source, stage, (own,), own.raw)
                mode = "delta" if step == "delta" else "whole"
                parsed.pieces.append(_piece(mode, part, (item, *place, key)))
        elif data.get("delta") is not None:
            known = "delta"
            if kind != "response.audio.delta":
                parsed.pieces += _other_deltas(data, family, item)
        elif family in _TOOL_TEXTS:
            known = _TOOL_TEXTS[family]
            rest.read_prose((known,), data.get(known), _tool_stage(family), TYPED)
        rest.read_unknown((), data, (known,), table=places.RESPONSES_EVENT)
        parsed.pieces += base.notes_of(rest)
        if not parsed.closing:
            parsed.pieces += tokens_ahead(data, parsed.pieces, 0)
        return parsed

    def drop_text(self, data: Json) -> bool:
        response = data.get("response")
        if not isinstance(response, dict) or not response.get("output"):
            return False
        done = sorted(self._items.keys() - self._unfinished)
        response["output"] = [self._items[index] for index in done]
        response.pop("output_text", None)
        return True

    def sent(self, data: Json) -> None:
        kind = data.get("type")
        item = base.index_of(data, "output_index")
        self._sequence = base.index_of(data, "sequence_number", self._sequence + 1)
        self._started |= kind == "response.created"
        if kind == "response.output_item.added":
            self._items[item] = thawed(data["item"])
            self._unfinished.add(item)
        elif kind == "response.output_item.done":
            self._items[item] = thawed(data["item"])
            self._unfinished.discard(item)
        elif kind == "response.output_text.delta":
            slot = (item, base.index_of(data, "content_index"))
            self._texts.setdefault(slot, []).append(str(data.get("delta")))

    def refusal(self, choice: int, text: str) -> list[Event]:
        self._response = _incomplete(self._response, [])
        events = []
        if not self._started:
            opening = self._response | {"status": "in_progress", "incomplete_details": None}
            events.append(self._event("created", response=opening))
        for index in sorted(self._unfinished):
            item = self._items[index] | {"status": "incomplete"}
            slots = sorted(slot for slot in self._texts if slot[0] == index)
            texts = ["".join(self._texts[slot]) for slot in slots]
            if texts:
                item["content"] = [_text_item(sent)["content"][0] for sent in texts]
            events.append(self._event("output_item.done", output_index=index, item=item))
        return events + self._item_events(text)

    def add_text(self, last: list[Event], choice: int, text: str) -> None:
        ends = [e for e in last if isinstance(e.data, dict) and e.data.get("type") in _LAST_EVENTS]
        if not ends:
            last += self._item_events(text)
            return
        end = ends[0]
        self._sequence = base.index_of(end.data, "sequence_number", self._sequence) - 1
        added = self._item_events(text)
        end.data["sequence_number"] = self._sequence + 1
        end.raw = None
        if isinstance(response := end.data.get("response"), dict):
            response["output"] = [*(response.get("output") or []), added[-1].data["item"]]
        place = last.index(end)
        last[place:place] = added

    def _item_events(self, text: str) -> list[Event]:
        """A message of ours, as a further item."""
        text = f"\n\n{text}" if self._texts else text
        item = _text_item(text)
        at = {"output_index": max(self._items, default=-1) + 1}
        part = item["content"][0]
        within = {**at, "item_id": item["id"], "content_index": 0}
        return [
            self._event(
                "output_item.added", **at, item=item | {"status": "in_progress", "content": []}
            ),
            self._event("content_part.added", **within, part=part | {"text": ""}),
            self._event("output_text.delta", **within, delta=text, logprobs=[]),
            self._event("output_text.done", **within, text=text, logprobs=[]),
            self._event("content_part.done", **within, part=part),
            self._event("output_item.done", **at, item=item),
        ]

    def ending(self) -> list[Event]:
        output = [self._items[index] for index in sorted(self._items)]
        return [self._event("incomplete", response=_incomplete(self._response, output))]

    def _event(self, step: str, **fields: Any) -> Event:
        self._sequence += 1
        kind = f"response.{step}"
        return Event({"type": kind, "sequence_number": self._sequence, **fields}, kind)


def _tool_stage(family: str) -> Stage:
    return "hosted_result" if "_call_output" in family else call_stage(family)


def _other_deltas(data: Json, family: str, item: int) -> list[Piece]:
    reader = MessageReader("assistant")
    if family in _TOOL_TEXTS:
        reader.read_prose(("delta",), data["delta"], _tool_stage(family), TYPED)
    elif family == "response.audio.transcript":
        reader.read_prose(("delta",), data["delta"], "response", TYPED)
    else:
        reader.read_unknown(
            ("delta",), data["delta"], stage="tool_call" if "_call" in family else None
        )
    pieces = []
    for part, own in base.fields_of(reader.finish(())):
        channel = (family, item, base.index_of(data, "command_index"), own.path)
        pieces.append(Piece("delta", part, 0, channel, channel))
    return pieces


def _wholes(path: Path, value: Any, slot: Path, is_item: bool) -> list[Piece]:
    reader = MessageReader("assistant", fragment=True)
    texts = read_item(reader, path, value) if is_item else [reader.read_block(path, value)]
    for text in filter(None, texts):
        reader.add(text.path, "response", [text])
    # What a built-in tool is given, and what any tool returns, is checked as it stands.
    is_built_in = is_item and value.get("type", "message") not in (*SPOKEN, *NAMED_CALLS)
    pieces = []
    for part in reader.finish(path).parts:
        if is_built_in or base.is_unknown(part) or part.stage == "hosted_result":
            pieces.append(Piece("note", part))
            continue
        for alone, own in base.fields_in(part):
            pieces.append(_piece("whole", alone, (*slot, *own.path[len(path) :])))
    return pieces
