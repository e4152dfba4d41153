"""Reading one message into its parts. It may be in OpenAI's style or hold Anthropic's blocks."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from guardrail.errors import InputError
from guardrail.parts import Field, Part, Path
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
_CONTENT_KEYS = ("content", "refusal", "thinking_blocks", "reasoning_details")
_BODY_KEYS = (*_CONTENT_KEYS, *_REASONING_KEYS, "tool_calls", "function_call", "audio")
_OPAQUE_KEYS = frozenset([
    "role", "type", "index", "cache_control", "id", "call_id", "tool_call_id", "tool_use_id",
    "item_id", "file_id", "signature", "thought_signature", "encrypted_content", "encrypted_index",
    "media_type", "file_data", "partial_image_b64", "obfuscation", "base64", "mime_type",
])  # fmt: skip
_TEXT_BLOCKS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_REASONING_BLOCKS = {
    "thinking": "thinking",
    "reasoning.text": "text",
    "reasoning.summary": "summary",
    "reasoning_text": "text",
    "summary_text": "text",
}
_MEDIA_BLOCKS = frozenset([
    "image", "image_url", "input_image", "audio", "input_audio", "video", "video_url", "file",
    "input_file", "document", "redacted_thinking", "reasoning.encrypted",
])  # fmt: skip
_FREE_FORM = [(key,) for key in ("metadata", "variables", "parameters", "input_schema", "schema")]
_BINARY_HOLDERS = ("base64", "redacted_thinking", "reasoning.encrypted")
_BINARY_URL = re.compile(r"data:[\w.+/-]*;base64,[A-Za-z0-9+/=\s]*")
_PLAIN_KEY = re.compile(r"[a-z][a-z_]{0,39}")
_BETWEEN_FIELDS = Field((), "\n")


@dataclass(slots=True)
class Message:
    role: Role
    parts: list[Part] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Names of parts that the models cannot read, such as images."""

    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if not part.rules_only)


def read_message(raw: object, path: Path) -> Message:
    if not isinstance(raw, Mapping):
        raise malformed(path, "an object with role and content", raw)
    role = _ROLES.get(raw["role"]) if isinstance(raw.get("role"), str) else None
    if role is None:
        raise InputError(f"{name_of((*path, 'role'))} must be one of {', '.join(_ROLES)}")
    if "content" not in raw and raw.keys().isdisjoint(_BODY_KEYS):
        raise InputError(f"{name_of(path)} has no content")
    reader = MessageReader(role)
    reader.read_keys(path, raw)
    return reader.finish(path)


class MessageReader:
    """Gathers the parts of one message. In a `fragment` of a stream, any field may be absent."""

    def __init__(self, role: Role, fragment: bool = False) -> None:
        self._message, self._fragment = Message(role), fragment
        self.stage = _STAGES[role]
        self._others: dict[Stage, list[Field]] = {}

    def finish(self, path: Path) -> Message:
        for stage, fields in self._others.items():
            apart = [each for own in fields for each in (own, _BETWEEN_FIELDS)][:-1]
            label = "other" if stage == self.stage else f"other_{stage}"
            self.add((*path, label), stage, apart, rules_only=True)
        return self._message

    def add(self, path: Path, stage: Stage, fields: list[Field], **traits: Any) -> None:
        self._message.parts.append(Part.of(name_of(path), stage, fields, **traits))

    def skip(self, path: Path) -> None:
        self._message.skipped.append(name_of(path))

    def read_unknown(
        self, path: Path, value: object, known: Collection[object] = (), stage: Stage | None = None
    ) -> None:
        """File every string in `value`, outside its `known` keys, for the rules to read."""
        if fields := list(_strings_in(path, value, known, not self._fragment)):
            self._others.setdefault(stage or self.stage, []).extend(fields)

    def read_keys(self, path: Path, raw: Mapping[str, Any]) -> None:
        for key, value in raw.items():
            if value is not None and key not in _OPAQUE_KEYS:
                self._read_key((*path, key), value)

    def _read_key(self, path: Path, value: Any) -> None:
        key = path[-1]
        if key in _CONTENT_KEYS:
            self.read_content(path, value)
        elif key in _REASONING_KEYS and isinstance(value, str):
            self.add(path, "reasoning", [Field(path, value)])
        elif key == "tool_calls":
            for at, call in items_of(path, value):
                self.read_tool_call(at, call)
        elif key == "function_call":
            self.read_tool_call(path, value)
        elif key == "audio" and isinstance(value, Mapping):
            self.skip(path)
            if isinstance(transcript := value.get("transcript"), str):
                at = (*path, "transcript")
                self.add(at, self.stage, [Field(at, transcript)], editable=False)
            self.read_unknown(path, value, ("transcript", "data"))
        else:
            self.read_unknown(path, value)

    def read_content(self, path: Path, content: Any, stage: Stage | None = None) -> None:
        stage = stage or self.stage
        if isinstance(content, str):
            is_json = stage == "tool_result" and content.lstrip()[:1] in ("{", "[")
            self.add(path, stage, [Field(path, content, is_json)])
        elif not isinstance(content, list | tuple):
            raise malformed(path, "a string or a list of parts", content)
        elif texts := [f for at, b in items_of(path, content) if (f := self.read_block(at, b))]:
            self.add(path, stage, texts)

    def read_block(self, path: Path, block: Any) -> Field | None:
        """Return the block's share of the visible text, and file anything else that it holds."""
        if isinstance(block, str):
            return Field(path, block)
        if not isinstance(block, Mapping) or not isinstance(block.get("type", ""), str):
            raise malformed(path, "a string or an object with a type", block)
        kind, visible, key = block.get("type", "text"), None, None
        if kind.endswith("tool_use"):
            self.read_tool_call(path, block)
            return None
        if kind in _MEDIA_BLOCKS:
            self.skip(path)
        elif key := _TEXT_BLOCKS.get(kind):
            visible = self._text(path, block, key)
        elif (key := _REASONING_BLOCKS.get(kind)) and isinstance(block.get(key), list):
            self.read_content((*path, key), block[key], "reasoning")
        elif key and block.get(key) is not None:
            signed = bool(block.get("signature"))
            self.add(path, "reasoning", [self._text(path, block, key)], editable=not signed)
        elif kind == "tool_result" and block.get("content") is not None:
            key = "content"
            self.read_content((*path, key), block[key], "tool_result")
        elif isinstance(block.get("text"), str):
            visible = self._text(path, block, key := "text")
        self.read_unknown(path, block, (key, "format") if kind.startswith("reasoning.") else (key,))
        return visible

    def read_tool_call(self, path: Path, call: Any) -> None:
        if not isinstance(call, Mapping):
            raise malformed(path, "an object", call)
        inner = next((k for k in ("function", "custom") if isinstance(call.get(k), Mapping)), None)
        body, at = (call[inner], (*path, inner)) if inner else (call, path)
        self.name_tool(self._text(at, body, "name"))
        key = "input" if body.get("arguments") is None else "arguments"
        if (arguments := body.get(key)) is not None:
            is_object = not isinstance(arguments, str)
            raw = _as_json((*at, key), arguments) if is_object else arguments
            is_json = is_object or key == "arguments"
            self.add((*at, key), "tool_call", [Field((*at, key), raw, is_json, is_object)])
        self.read_unknown(at, body, ("name", key, "status"))
        if inner:
            self.read_unknown(path, call, (inner,))

    def name_tool(self, name: Field) -> None:
        self.add(name.path, "tool_call", [name], editable=False, rules_only=True, tool=name.raw)

    def _text(self, path: Path, holder: Mapping[str, Any], key: str) -> Field:
        value = holder.get(key)
        if not isinstance(value, str) and not (value is None and self._fragment):
            raise malformed((*path, key), "a string", value)
        return Field((*path, key), value or "")


def items_of(path: Path, value: object) -> Iterator[tuple[Path, Any]]:
    if not isinstance(value, list | tuple):
        raise malformed(path, "a list", value)
    return (((*path, number), item) for number, item in enumerate(value))


def _as_json(path: Path, value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):
        raise malformed(path, "JSON", value) from None


def _strings_in(
    path: Path, value: object, known: Collection[object], whole: bool
) -> Iterator[Field]:
    if whole and value and isinstance(value, dict) and path[-1:] in _FREE_FORM and not known:
        # Here the sender chose the keys, so they are text too and none of them is opaque.
        yield Field(path, json.dumps(value, ensure_ascii=False, default=str), True, True)
    elif isinstance(value, str):
        if value and not (value.startswith("data:") and _BINARY_URL.fullmatch(value)):
            yield Field(path, value)
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from _strings_in((*path, number), item, (), whole)
    elif isinstance(value, dict | Mapping):
        for key, item in value.items():
            if item is None or key in known or isinstance(item, int | float):
                continue
            # Only a plain value is opaque: an object under such a key may hold anything.
            if key in _OPAQUE_KEYS and (isinstance(item, str) or key == "cache_control"):
                continue
            if key == "data" and (
                value.get("source_type", value.get("type")) in _BINARY_HOLDERS
                or path[-1:] == ("input_audio",)
            ):
                continue
            yield from _strings_in((*path, key), item, (), whole)


def name_of(path: Path) -> str:
    # Names reach decisions and errors, so a key that the sender chose is not repeated.
    steps = (
        f"[{step}]"
        if isinstance(step, int)
        else f".{step if _PLAIN_KEY.fullmatch(str(step)) else '?'}"
        for step in path
    )
    return "".join(steps).lstrip(".") or "the body"


def malformed(path: Path, expected: str, value: object) -> InputError:
    found = "null" if value is None else type(value).__name__
    return InputError(f"{name_of(path)} must be {expected}, not {found}")
