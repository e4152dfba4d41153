"""The places in a message that hold something other than text, and the walk that heeds them.

A table maps each key of an object to its `Use`, or to the table of the object under it. Lists are
passed through. `*` stands for any other key, `""` for a string in place of the object, and
`<name>` holds the further keys of an object whose `type` is that name. Whatever no table names is
text, so a key such as `id` exempts nothing by its name alone.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from enum import Enum, auto
from typing import Any

from guardrail.conversation.parts import Field, Path


class Use(Enum):
    """What a string in a message is for, which decides whether it is read and edited."""

    TEXT = auto()
    OPAQUE = auto()
    """An id, a signature or binary data. It is not read."""
    TAG = auto()
    """One of the API's own words, such as a type. It is read only if it does not look like one."""
    NAME = auto()
    """Of a tool or its server. It is read, and never edited."""
    CREDENTIAL = auto()
    """Meant for the provider, so rules against secrets leave it alone."""
    LINK = auto()
    """To an attachment. A caller's link may be presigned, so it counts as a credential."""


Places = Mapping[str, Any]

_TAG = re.compile(r"[a-z][a-z0-9_./]{0,79}")
_BINARY_URL = re.compile(r"data:[\w.+/-]*;base64,[A-Za-z0-9+/=\s]*")
_FREE_FORM = ("metadata", "variables", "parameters", "input_schema", "output_schema", "schema")

NOWHERE: Places = {}
TYPED: dict[str, Any] = {"type": Use.TAG}
"""An object of the API's own, in which every object may have a type."""
TYPED["*"] = TYPED


def typed(**places: Any) -> dict[str, Any]:
    """A table for an object of the API's own, like `TYPED`, with these further keys."""
    return TYPED | places


def opaque(*keys: str) -> dict[str, Any]:
    """A table in which these keys hold ids, signatures or binary data."""
    return dict.fromkeys(keys, Use.OPAQUE)


def names(*keys: str) -> dict[str, Any]:
    """A table in which these keys hold names of tools or servers."""
    return dict.fromkeys(keys, Use.NAME)


def of_types(kinds: Collection[str], places: Places) -> dict[str, Any]:
    """A table that applies `places` to any object whose `type` is one of `kinds`."""
    return {f"<{kind}>": places for kind in kinds}


_CACHE_CONTROL = {"type": Use.TAG, "ttl": Use.OPAQUE}
_CALLER = typed(**opaque("tool_id", "caller_id"))
_CITATION = typed(**opaque("file_id", "container_id", "encrypted_index"))
_LINK = {"": Use.LINK, "url": Use.LINK}
_SIGNATURES = opaque("signature", "thought_signature", "thought_signatures")
# Gemini, LiteLLM and LangChain keep signatures in these.
_SIGNATURE_HOLDERS = {
    "thought_signature": Use.OPAQUE,
    "extra_content": {"google": _SIGNATURES},
    "provider_specific_fields": _SIGNATURES,
    "extras": _SIGNATURES,
}
_ANY_BLOCK = {"type": Use.TAG, "cache_control": _CACHE_CONTROL}
_KNOWN_BLOCK = _ANY_BLOCK | _SIGNATURE_HOLDERS | opaque("id", "index")

TOOL_CALL = {
    **_KNOWN_BLOCK,
    **opaque("call_id", "tool_use_id", "approval_request_id"),
    **names("name", "namespace", "toolset_name", "server_name", "server_label"),
    "caller": _CALLER,
    "status": Use.TAG,
}
BLOCK: dict[str, Any] = dict(_ANY_BLOCK)
"""One element of a message's content."""

_TOOL_REFERENCE = typed(**names("name", "server_name", "mcp_server_name"))
_TOOL_DEFINITION = _TOOL_REFERENCE | {"tools": _TOOL_REFERENCE}
_TOOL_CHANGE = typed(tool=_TOOL_REFERENCE | {"definition": _TOOL_DEFINITION})
_SOURCE = typed(**opaque("media_type", "file_id"), url=Use.LINK, content=BLOCK)
_FILE = opaque("file_id", "file_data")
_MEDIA = {
    **_KNOWN_BLOCK,
    **_FILE,
    **opaque("base64", "mime_type"),
    **dict.fromkeys(("url", "image_url", "audio_url", "video_url", "file_url"), _LINK),
    "source": _SOURCE | {"<base64>": opaque("data")},
    "file": _FILE,
    "input_audio": opaque("data"),
    "format": TYPED,
}
MEDIA_BLOCKS = (
    "image", "image_url", "input_image", "audio", "audio_url", "input_audio", "video", "video_url",
    "file", "input_file", "document",
)  # fmt: skip
SEALED_BLOCKS = ("redacted_thinking", "reasoning.encrypted")
_TEXT = _KNOWN_BLOCK | {"annotations": _CITATION, "citations": _CITATION}
_REASONING = _KNOWN_BLOCK | opaque("signature", "encrypted_content") | {"summary": BLOCK}

TOOL_RESULT = TOOL_CALL | {"content": BLOCK}
# What the tools that Anthropic runs put inside a result.
_SERVER_RESULT = typed(
    **opaque("encrypted_content", "encrypted_stdout", "file_id"),
    content=BLOCK,
    tool_references=BLOCK,
    error_code=Use.TAG,
)
_SERVER_RESULTS = (
    "web_search_result", "web_fetch_result", "advisor_redacted_result", "code_execution_result",
    "encrypted_code_execution_result", "code_execution_output", "bash_code_execution_result",
    "bash_code_execution_output", "tool_search_tool_search_result", "search_result",
)  # fmt: skip
BLOCK |= {
    **of_types(("text", "input_text", "output_text", "refusal", "incomplete_text"), _TEXT),
    **of_types(("thinking", "reasoning", "reasoning_text", "summary_text"), _REASONING),
    **of_types(("reasoning.text", "reasoning.summary"), _REASONING | opaque("format")),
    **of_types(MEDIA_BLOCKS, _MEDIA),
    **of_types(SEALED_BLOCKS, _KNOWN_BLOCK | opaque("data", "format")),
    **of_types(_SERVER_RESULTS, _SERVER_RESULT),
    **of_types(("tool_addition", "tool_removal"), _TOOL_CHANGE),
    **of_types(("function_call", "custom_tool_call", "tool_call"), TOOL_CALL),
    **of_types(("container_upload", "input_video_reference"), opaque("file_id", "video_id")),
    "<compaction>": _REASONING | {"tool_changes": _TOOL_CHANGE},
    "<tool_reference>": names("tool_name"),
    "<mcp_tool_listing>": _TOOL_DEFINITION,
    "<browser_state>": TYPED,
    "<fallback>": TYPED,
}
BINARY_MEDIA = _MEDIA | opaque("data")
"""A media block in LangChain's older form, which says `source_type: base64`."""

MESSAGE = {
    **_KNOWN_BLOCK,
    **opaque("tool_call_id"),
    "role": Use.TAG,
    "annotations": _CITATION,
    "audio": opaque("id", "data"),
    "images": BLOCK,
    "reasoning": BLOCK,
    "provider_specific_fields": _SIGNATURES | {"thinking_blocks": BLOCK, "citations": _CITATION},
}
TOOL_MESSAGE = MESSAGE | names("name")


def strings_in(
    path: Path, value: object, places: Places | Use, known: Collection[object], whole: bool
) -> Iterator[tuple[Field, Use]]:
    """Each string to be read, outside the `known` keys. A fragment of a stream is not `whole`."""
    if isinstance(value, str):
        use = places if isinstance(places, Use) else places.get("", Use.TEXT)
        if _is_read(value, use):
            yield Field(path, value), use
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from strings_in((*path, number), item, places, (), whole)
    elif isinstance(value, dict | Mapping):
        # Only a plain value has a use: an object in its place may hold anything.
        table = NOWHERE if isinstance(places, Use) else places
        if whole and value and path and path[-1] in _FREE_FORM and not known:
            yield from _free_form(path, value, table)
        else:
            yield from _in_object(path, value, table, known, whole)


def _in_object(
    path: Path, value: Mapping[Any, Any], places: Places, known: Collection[object], whole: bool
) -> Iterator[tuple[Field, Use]]:
    kind = value.get("type")
    own = places.get(f"<{kind}>", NOWHERE) if isinstance(kind, str) else NOWHERE
    other = own.get("*") or places.get("*", NOWHERE)
    for key, item in value.items():
        if item is None or key in known or isinstance(item, int | float):
            continue
        inner = own.get(key) or places.get(key, other)
        yield from strings_in((*path, key), item, inner, (), whole)


def _free_form(path: Path, value: Mapping[Any, Any], places: Places) -> Iterator[tuple[Field, Use]]:
    """Here the sender chose the keys, so they are text too."""
    if places.get("*") is BLOCK and any(isinstance(item, Mapping) for item in value.values()):
        yield from ((Field((*path, key), str(key)), Use.NAME) for key in value)
        yield from _in_object(path, value, places, (), whole=True)
    else:
        as_json = json.dumps(dict(value), ensure_ascii=False, default=str)
        yield Field(path, as_json, is_json=True, is_object=True), Use.TEXT


def _is_read(value: str, use: Use) -> bool:
    if not value or use is Use.OPAQUE:
        return False
    if use is Use.TAG:
        return not _TAG.fullmatch(value)
    return not (value.startswith("data:") and _BINARY_URL.fullmatch(value))
