"""Reading one OpenAI-style message into its parts."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from guardrail.errors import InputError
from guardrail.parts import Field, Part, Path
from guardrail_policies.documents import dotted
from guardrail_policies.evidence import Stage

Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_STAGES: dict[Role, Stage] = {
    "system": "request",
    "user": "request",
    "assistant": "response",
    "tool": "tool_result",
}
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_BLOCK_LISTS = ("thinking_blocks", "reasoning_details")
_OPAQUE_KEYS = frozenset(
    ["role", "type", "id", "tool_call_id", "tool_use_id", "signature", "cache_control", "index"]
)
_TEXT_BLOCKS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_REASONING_BLOCKS = {"thinking": "thinking", "reasoning.text": "text", "reasoning_text": "text"}
_UNREADABLE_BLOCKS = frozenset([
    "image", "image_url", "input_image", "audio", "input_audio", "video", "video_url", "file",
    "input_file", "document", "redacted_thinking", "reasoning.encrypted",
])  # fmt: skip
_PLAIN_KEY = re.compile(r"[a-z][a-z_]{0,39}")


@dataclass(slots=True)
class Message:
    role: Role
    parts: list[Part] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Names of parts that hold no text, such as images."""

    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if not part.rules_only)


def read_message(raw: object, index: int) -> Message:
    path: Path = (index,)
    if not isinstance(raw, Mapping):
        raise _malformed(path, "an object with role and content", raw)
    role = _ROLES.get(raw["role"]) if isinstance(raw.get("role"), str) else None
    if role is None:
        raise InputError(f"{_name((*path, 'role'))} must be one of {', '.join(_ROLES)}")
    if raw.keys().isdisjoint(["content", "tool_calls", "function_call", "refusal", "audio"]) and (
        raw.keys().isdisjoint(_REASONING_KEYS + _BLOCK_LISTS)
    ):
        raise InputError(f"{_name(path)} has no content")
    reader = _Reader(Message(role))
    for key, value in raw.items():
        if value is not None and key not in _OPAQUE_KEYS:
            reader.read_key((*path, key), value)
    if reader.other_fields:
        reader.add_others(path)
    return reader.message


class _Reader:
    def __init__(self, message: Message) -> None:
        self.message = message
        self.stage = _STAGES[message.role]
        self.other_fields: list[Field] = []

    def add(self, path: Path, stage: Stage, fields: list[Field], **traits: Any) -> None:
        self.message.parts.append(Part.of(_name(path), stage, fields, **traits))

    def add_others(self, path: Path) -> None:
        for number, other in enumerate(self.other_fields):
            self.add((*path, "other", number), self.stage, [other], rules_only=True)

    def read_key(self, path: Path, value: Any) -> None:
        key = path[-1]
        if key in ("content", "refusal") or key in _BLOCK_LISTS:
            self.read_content(path, value, self.stage)
        elif key in _REASONING_KEYS and isinstance(value, str):
            self.add(path, "reasoning", [Field(path, value)])
        elif key == "tool_calls":
            if not isinstance(value, list | tuple):
                raise _malformed(path, "a list", value)
            for number, call in enumerate(value):
                self.read_tool_call((*path, number), call)
        elif key == "function_call":
            self.read_tool_call(path, value)
        elif key == "audio" and isinstance(value, Mapping):
            self.message.skipped.append(_name(path))
            if isinstance(transcript := value.get("transcript"), str):
                at = (*path, "transcript")
                self.add(at, self.stage, [Field(at, transcript)], editable=False)
        else:
            self.other_fields += _strings_in(path, value)

    def read_content(self, path: Path, content: Any, stage: Stage) -> None:
        if isinstance(content, str):
            is_json = stage == "tool_result" and content.lstrip()[:1] in ("{", "[")
            self.add(path, stage, [Field(path, content, is_json)])
            return
        if not isinstance(content, list | tuple):
            raise _malformed(path, "a string or a list of parts", content)
        texts = [
            found
            for number, block in enumerate(content)
            if (found := self.read_block((*path, number), block))
        ]
        if texts:
            self.add(path, stage, texts)

    def read_block(self, path: Path, block: Any) -> Field | None:
        """Return the block's share of the visible text, and file anything else that it holds."""
        if isinstance(block, str):
            return Field(path, block)
        if not isinstance(block, Mapping) or not isinstance(block.get("type", ""), str):
            raise _malformed(path, "a string or an object with a type", block)
        kind, visible = block.get("type", "text"), None
        if kind in _UNREADABLE_BLOCKS:
            self.message.skipped.append(_name(path))
            return None
        if kind == "tool_use":
            self.read_tool_call(path, block)
            return None
        if key := _TEXT_BLOCKS.get(kind):
            visible = _text_field(path, block, key)
        elif key := _REASONING_BLOCKS.get(kind):
            signed = bool(block.get("signature"))
            self.add(path, "reasoning", [_text_field(path, block, key)], editable=not signed)
        elif kind == "tool_result" and block.get("content") is not None:
            key = "content"
            self.read_content((*path, key), block[key], "tool_result")
        elif isinstance(block.get("text"), str):
            visible = _text_field(path, block, key := "text")
        self.other_fields += _strings_in(path, {k: v for k, v in block.items() if k != key})
        return visible

    def read_tool_call(self, path: Path, call: Any) -> None:
        if not isinstance(call, Mapping):
            raise _malformed(path, "an object", call)
        inner = next((k for k in ("function", "custom") if isinstance(call.get(k), Mapping)), None)
        body, at = (call[inner], (*path, inner)) if inner else (call, path)
        name = _text_field(at, body, "name")
        self.add(name.path, "tool_call", [name], editable=False, rules_only=True, tool=name.raw)
        key = "input" if body.get("arguments") is None else "arguments"
        if (arguments := body.get(key)) is not None:
            is_object = not isinstance(arguments, str)
            raw = _as_json((*at, key), arguments) if is_object else arguments
            self.add(
                (*at, key), "tool_call", [Field((*at, key), raw, inner != "custom", is_object)]
            )
        self.other_fields += _strings_in(at, {k: body[k] for k in body if k not in ("name", key)})
        if inner:
            self.other_fields += _strings_in(path, {k: call[k] for k in call if k != inner})


def _text_field(path: Path, holder: Mapping[str, Any], key: str) -> Field:
    if not isinstance(holder.get(key), str):
        raise _malformed((*path, key), "a string", holder.get(key))
    return Field((*path, key), holder[key])


def _as_json(path: Path, value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):
        raise _malformed(path, "JSON", value) from None


def _strings_in(path: Path, value: object) -> Iterator[Field]:
    if isinstance(value, str):
        yield Field(path, value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if key not in _OPAQUE_KEYS:
                yield from _strings_in((*path, key), item)
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from _strings_in((*path, number), item)


def _name(path: Path) -> str:
    # Names reach decisions and errors, so a key that the sender chose is not repeated.
    steps = [s if isinstance(s, int) or _PLAIN_KEY.fullmatch(str(s)) else "?" for s in path]
    return dotted(["messages", *steps])


def _malformed(path: Path, expected: str, value: object) -> InputError:
    found = "null" if value is None else type(value).__name__
    return InputError(f"{_name(path)} must be {expected}, not {found}")
