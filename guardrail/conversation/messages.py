"""Reading one message into its parts. It may be in OpenAI's style or hold Anthropic's blocks."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from guardrail.conversation import places
from guardrail.conversation.parts import Field, Part, Path
from guardrail.conversation.places import Places, Use, strings_in
from guardrail.errors import InputError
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
    "system": "system",
    "user": "request",
    "assistant": "response",
    "tool": "tool_result",
}
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_CONTENT_KEYS = ("content", "refusal", "thinking_blocks", "reasoning_details")
_BODY_KEYS = (*_CONTENT_KEYS, *_REASONING_KEYS, "tool_calls", "function_call", "audio")
_TEXT_BLOCKS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "incomplete_text": "text",
    "refusal": "refusal",
}
_REASONING_BLOCKS = {
    "thinking": "thinking",
    "incomplete_thinking": "thinking",
    "compaction": "content",
    "reasoning.text": "text",
    "reasoning.summary": "summary",
    "reasoning_text": "text",
    "summary_text": "text",
}
_SKIPPED_BLOCKS = frozenset([*places.MEDIA_BLOCKS, *places.SEALED_BLOCKS])
_ARGUMENT_KEYS = ("arguments", "input", "partial_json")
_PLAIN_KEY = re.compile(r"[a-z][a-z_]{0,39}")
_BETWEEN_FIELDS = Field((), "\n")


@dataclass(slots=True)
class Message:
    """One message of a conversation, split into the parts that are checked."""

    role: Role
    parts: list[Part] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Names of parts that the models cannot read, such as images."""

    def text(self) -> str:
        """The parts that the models read, joined by line breaks."""
        return "\n".join(part.text for part in self.parts if not part.rules_only)


def read_message(raw: object, path: Path) -> Message:
    """Read the message that stands at `path`. Raises `InputError` if it is malformed."""
    if not isinstance(raw, Mapping):
        raise malformed(path, "an object with role and content", raw)
    role = _ROLES.get(raw["role"]) if isinstance(raw.get("role"), str) else None
    if role is None:
        raise InputError(f"{name_of((*path, 'role'))} must be one of {', '.join(_ROLES)}")
    if "content" not in raw and raw.keys().isdisjoint(_BODY_KEYS):
        raise InputError(f"{name_of(path)} has no content")
    reader = MessageReader(role)
    if role == "tool":
        with reader.within_call(raw.get("tool_call_id") or raw.get("name")):
            reader.read_keys(path, raw)
    else:
        reader.read_keys(path, raw)
    return reader.finish(path)


class MessageReader:
    """Gathers the parts of one message. In a `fragment` of a stream, any field may be absent."""

    def __init__(self, role: Role, fragment: bool = False, stage: Stage | None = None) -> None:
        self._message = Message(role)
        self._fragment = fragment
        self.stage = stage or _STAGES[role]
        self.result_stage: Stage = "hosted_result" if role == "assistant" else "tool_result"
        self._others: dict[tuple[Stage, bool], list[Field]] = {}
        self._of_call: dict[str, str | None] = {}

    def finish(self, path: Path) -> Message:
        """Return the message, with its stray strings gathered into parts for the rules alone."""
        for (stage, is_name), fields in self._others.items():
            label = "names" if is_name else "other"
            at = (*path, label if stage == self.stage else f"{label}_{stage}")
            traits = {"rules_only": True, "is_name": is_name, "editable": not is_name}
            self.add(at, stage, _apart(fields), **traits)
        return self._message

    def add(self, path: Path, stage: Stage, fields: list[Field], **traits: Any) -> None:
        """Add a part named after `path`. `traits` are further fields of `Part`."""
        self._message.parts.append(Part.of(name_of(path), stage, fields, **self._of_call, **traits))

    @contextmanager
    def within_call(self, call_id: object, tool: object = None) -> Iterator[None]:
        """The parts that are added meanwhile belong to this call of a tool."""
        outer = self._of_call
        given = {"call_id": call_id, "of_tool": tool}
        self._of_call = outer | {
            key: value for key, value in given.items() if isinstance(value, str)
        }
        try:
            yield
        finally:
            self._of_call = outer

    def skip(self, path: Path) -> None:
        """Note that `path` holds something that the models cannot read, such as an image."""
        self._message.skipped.append(name_of(path))

    def read_unknown(
        self,
        path: Path,
        value: object,
        known: Collection[object] = (),
        stage: Stage | None = None,
        table: Places = places.NOWHERE,
    ) -> None:
        """File every string in `value`, outside its `known` keys, for the rules to read."""
        stage = stage or self.stage
        if texts := self._texts_in(path, value, known, stage, table):
            self._others.setdefault((stage, False), []).extend(texts)

    def read_prose(self, path: Path, value: object, stage: Stage, table: Places) -> None:
        """Make one text of the strings in `value`, which the models read too."""
        if texts := self._texts_in(path, value, (), stage, table):
            self.add(path, stage, _apart(texts))

    def _texts_in(
        self, path: Path, value: object, known: Collection[object], stage: Stage, table: Places
    ) -> list[Field]:
        """Return the text in `value`, and file its names and credentials."""
        texts = []
        by_caller = self._message.role != "assistant" or stage in ("settings", "system")
        for own, use in strings_in(path, value, table, known, not self._fragment):
            if use is Use.NAME:
                self._others.setdefault((stage, True), []).append(own)
            elif use is Use.CREDENTIAL or (use is Use.LINK and by_caller):
                self._others.setdefault(("credential", False), []).append(own)
            else:
                texts.append(own)
        return texts

    def read_keys(self, path: Path, raw: Mapping[str, Any]) -> None:
        """Read every key of a message object."""
        for key, value in raw.items():
            if value is not None:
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
            self.read_unknown(path, value, ("transcript",), table=places.MESSAGE["audio"])
        else:
            table = places.TOOL_MESSAGE if self._message.role == "tool" else places.MESSAGE
            self.read_unknown(path, value, table=table.get(str(key), places.NOWHERE))

    def read_content(self, path: Path, content: Any, stage: Stage | None = None) -> None:
        """Read content that is a string or a list of blocks. Its visible text is one part."""
        stage = stage or self.stage
        if isinstance(content, str):
            is_json = stage == self.result_stage and content.lstrip()[:1] in ("{", "[")
            self.add(path, stage, [Field(path, content, is_json)])
        elif not isinstance(content, list | tuple):
            raise malformed(path, "a string or a list of parts", content)
        else:
            shares = (self.read_block(at, block, stage) for at, block in items_of(path, content))
            if texts := [share for share in shares if share]:
                self.add(path, stage, texts)

    def read_block(self, path: Path, block: Any, stage: Stage | None = None) -> Field | None:
        """Return the block's share of the visible text, and file anything else that it holds."""
        if isinstance(block, str):
            return Field(path, block)
        if not isinstance(block, Mapping) or not isinstance(block.get("type", ""), str):
            raise malformed(path, "a string or an object with a type", block)
        kind = block.get("type", "text")
        visible = None
        key = None
        table: Places = places.BLOCK
        if kind.endswith("tool_use"):
            hosted = kind.endswith("server_tool_use")
            self.read_tool_call(path, block, "hosted_call" if hosted else "tool_call")
            return None
        if kind.endswith("tool_result"):
            with self.within_call(block.get("tool_use_id")):
                self._read_tool_result(path, block)
            return None
        if kind == "compaction" and block.get("signature"):
            self._read_signed_summary(path, block)
            return None
        if kind in _SKIPPED_BLOCKS:
            self.skip(path)
            table = places.BINARY_MEDIA if block.get("source_type") == "base64" else table
        elif key := _TEXT_BLOCKS.get(kind):
            visible = self._text(path, block, key)
        elif (key := _REASONING_BLOCKS.get(kind)) and isinstance(block.get(key), list):
            self.read_content((*path, key), block[key], "reasoning")
        elif key and block.get(key) is not None:
            signed = path if block.get("signature") else None
            text = self._text(path, block, key)
            self.add(path, "reasoning", [text], editable=not signed, signed_block=signed)
        elif kind == "search_result":
            key = "content"
            self.read_prose((*path, key), block.get(key), stage or self.stage, places.BLOCK)
        elif isinstance(block.get("text"), str):
            key = "text"
            visible = self._text(path, block, key)
        self.read_unknown(path, block, (key,), stage, table)
        return visible

    def _read_tool_result(self, path: Path, block: Mapping[str, Any]) -> None:
        at = (*path, "content")
        content = block.get("content")
        if block["type"] == "tool_result" and content is not None:
            self.read_content(at, content, self.result_stage)
        else:  # each tool that the upstream runs has a shape of its own
            self.read_prose(at, content, self.result_stage, places.BLOCK)
        self.read_unknown(path, block, ("content",), table=places.TOOL_RESULT)

    def _read_signed_summary(self, path: Path, block: Mapping[str, Any]) -> None:
        """Read a signed summary. None of it can be edited: the signature covers the block."""
        traits = {"editable": False, "signed_block": path}
        if block.get("content") is not None:
            self.add(path, "reasoning", [self._text(path, block, "content")], **traits)
        if rest := self._texts_in(path, block, ("content",), "reasoning", places.BLOCK):
            self.add((*path, "other"), "reasoning", _apart(rest), rules_only=True, **traits)

    def read_tool_call(
        self, path: Path, call: Any, stage: Stage = "tool_call", known: Collection[str] = ()
    ) -> None:
        """Read a call's name and arguments, and any other strings outside its `known` keys."""
        if not isinstance(call, Mapping):
            raise malformed(path, "an object", call)
        inner = next((k for k in ("function", "custom") if isinstance(call.get(k), Mapping)), None)
        body, at = (call[inner], (*path, inner)) if inner else (call, path)
        key = next((key for key in _ARGUMENT_KEYS if body.get(key) is not None), "input")
        with self.within_call(call.get("call_id") or call.get("id"), body.get("name")):
            self.name_tool(self._text(at, body, "name"))
            if (arguments := body.get(key)) is not None:
                is_object = not isinstance(arguments, str)
                raw = _as_json((*at, key), arguments) if is_object else arguments
                is_json = is_object or key != "input"
                self.add((*at, key), stage, [Field((*at, key), raw, is_json, is_object)])
        self.read_unknown(at, body, ("name", key, *known), table=places.TOOL_CALL)
        if inner:
            self.read_unknown(path, call, (inner,), table=places.TOOL_CALL)

    def name_tool(self, name: Field, arguments: str | None = None) -> None:
        """Add the part that holds the name of a called tool."""
        traits = {"editable": False, "rules_only": True, "is_name": True}
        self.add(name.path, "tool_call", [name], tool=name.raw, arguments=arguments, **traits)

    def _text(self, path: Path, holder: Mapping[str, Any], key: str) -> Field:
        value = holder.get(key)
        if not isinstance(value, str) and not (value is None and self._fragment):
            raise malformed((*path, key), "a string", value)
        return Field((*path, key), value or "")


def items_of(path: Path, value: object) -> Iterator[tuple[Path, Any]]:
    """Each item of a list, with its path. Raises `InputError` if `value` is not a list."""
    if not isinstance(value, list | tuple):
        raise malformed(path, "a list", value)
    return (((*path, number), item) for number, item in enumerate(value))


def _as_json(path: Path, value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):
        raise malformed(path, "JSON", value) from None


def _apart(fields: list[Field]) -> list[Field]:
    """The fields with a line break between each and the next."""
    return [each for own in fields for each in (own, _BETWEEN_FIELDS)][:-1]


def name_of(path: Path) -> str:
    """A path as users see it, such as `messages[0].content`."""
    # Names reach decisions and errors, so a key that the sender chose is not repeated.
    steps = []
    for step in path:
        if isinstance(step, int):
            steps.append(f"[{step}]")
        elif _PLAIN_KEY.fullmatch(str(step)):
            steps.append(f".{step}")
        else:
            steps.append(".?")
    return "".join(steps).lstrip(".") or "the body"


def malformed(path: Path, expected: str, value: object) -> InputError:
    """The error for a value of the wrong type. It names the type, and never quotes the value."""
    found = "null" if value is None else type(value).__name__
    return InputError(f"{name_of(path)} must be {expected}, not {found}")
