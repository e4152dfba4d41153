"""Reading the items that the input and the output of the Responses API consist of."""

import json
from typing import Any

from guardrail.conversation.messages import (
    Message,
    MessageReader,
    items_of,
    malformed,
    read_message,
)
from guardrail.conversation.parts import Field, Path
from guardrail.conversation.places import NOWHERE, Places
from guardrail_adapters.wire import places
from guardrail_adapters.wire.base import Json
from guardrail_policies.evidence import Stage

NAMED_CALLS = ("function_call", "custom_tool_call", "mcp_call", "mcp_approval_request")
SPOKEN = ("message", "reasoning")
# The client may be the one to run any other built-in tool.
_HOSTED_CALLS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
)
_INPUT_KEYS = ("action", "actions", "arguments", "code", "operation", "queries", "revised_prompt")
_RESULT_KEYS = ("output", "outputs", "result", "results", "error")


def read_input(path: Path, item: Any) -> Message:
    """Read one item of a request's `input` as a message."""
    if isinstance(item, dict) and "role" in item and item.get("type") in (None, "message"):
        return read_message(item, path)
    kind = str(item.get("type")) if isinstance(item, dict) else ""
    by_model = kind == "reasoning" or _is_call(kind)
    reader = MessageReader("assistant" if by_model else "tool")
    if texts := read_item(reader, path, item):
        reader.add(path, reader.stage, texts)
    return reader.finish(path)


def read_item(reader: MessageReader, path: Path, item: Any) -> list[Field]:
    """Return the item's visible text, and file the rest with the reader."""
    if not isinstance(item, dict):
        raise malformed(path, "an object", item)
    kind = str(item.get("type", "message"))
    if kind in SPOKEN:
        return _read_spoken(reader, path, item)
    if kind in NAMED_CALLS:
        reader.read_tool_call(path, item, known=_RESULT_KEYS)
        with reader.within_call(item.get("call_id"), item.get("name")):
            _read_prose(reader, path, item, _RESULT_KEYS, reader.result_stage, places.CALL_ITEM)
    elif _is_call(kind):
        with reader.within_call(item.get("call_id"), kind.removesuffix("_call")):
            _read_built_in_call(reader, path, item)
    elif kind.endswith("_output"):
        with reader.within_call(item.get("call_id")):
            _read_output(reader, path, item)
    else:
        reader.read_unknown(path, item, table=places.ITEM)
    return []


def call_stage(kind: str) -> Stage:
    """The stage of a built-in tool's call, which depends on who runs the tool.

    `kind` is an item's type, or the type of an event about it.
    """
    is_hosted = kind.removeprefix("response.").startswith(_HOSTED_CALLS)
    return "hosted_call" if is_hosted else "tool_call"


def _is_call(kind: str) -> bool:
    return kind.endswith("_call") or kind in (*NAMED_CALLS, "program")


def _read_spoken(reader: MessageReader, path: Path, item: Json) -> list[Field]:
    texts: list[Field] = []
    for key in ("content", "summary"):
        if isinstance(item.get(key), str):
            texts.append(Field((*path, key), item[key]))
        else:
            blocks = items_of((*path, key), item.get(key) or [])
            texts += filter(None, (reader.read_block(at, block) for at, block in blocks))
    reader.read_unknown(path, item, ("content", "summary"), table=places.ITEM)
    return texts


def _read_built_in_call(reader: MessageReader, path: Path, item: Json) -> None:
    """A built-in tool is known by its type."""
    kind = item["type"]
    stage = call_stage(kind)
    given: object = next((item[key] for key in _INPUT_KEYS if item.get(key) is not None), {})
    arguments = json.dumps(given, default=str)
    reader.name_tool(Field((*path, "type"), kind.removesuffix("_call")), arguments)
    if kind == "image_generation_call":
        reader.skip((*path, "result"))
        item = {key: value for key, value in item.items() if key != "result"}
    _read_prose(reader, path, item, _INPUT_KEYS, stage, places.CALL_ITEM)
    _read_prose(reader, path, item, _RESULT_KEYS, reader.result_stage, places.CALL_ITEM)
    reader.read_unknown(path, item, ("type", *_INPUT_KEYS, *_RESULT_KEYS), stage, places.CALL_ITEM)


def _read_output(reader: MessageReader, path: Path, item: Json) -> None:
    output = item.get("output")
    keys: tuple[str, ...] = _RESULT_KEYS
    # A shell's output is a list too, but of streams and exit codes.
    is_content = isinstance(output, list) and item["type"] != "shell_call_output"
    if is_content or isinstance(output, str):
        reader.read_content((*path, "output"), output, reader.result_stage)
        keys = tuple(key for key in keys if key != "output")
    _read_prose(reader, path, item, keys, reader.result_stage, places.OUTPUT_ITEM)
    reader.read_unknown(path, item, _RESULT_KEYS, table=places.OUTPUT_ITEM)


def _read_prose(
    reader: MessageReader,
    path: Path,
    item: Json,
    keys: tuple[str, ...],
    stage: Stage,
    table: Places,
) -> None:
    for key in keys:
        reader.read_prose((*path, key), item.get(key), stage, table.get(key, NOWHERE))
