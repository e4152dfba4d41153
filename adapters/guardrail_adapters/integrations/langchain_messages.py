"""LangChain's messages as plain ones that can be checked, and back again."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from guardrail.conversation.editing import thawed
from guardrail_adapters.wire.base import Json
from guardrail_adapters.wire.tokens import scrub_tokens

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


def _calls(message: BaseMessage) -> list[Json]:
    return [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]


def dump(message: BaseMessage) -> Json:
    """A copy of the message in the style of Chat Completions."""
    role = getattr(message, "role", None) or _ROLES.get(message.type, message.type)
    calls = [
        {"id": call.get("id"), "name": call["name"] or "", "arguments": call["args"]}
        for call in _calls(message)
    ]
    extra = {key: value for key, value in message.additional_kwargs.items() if key != "tool_calls"}
    if isinstance(message, ToolMessage):
        extra["tool_call_id"] = message.tool_call_id
    plain: Json = thawed({**extra, "role": role, "content": message.content, "tool_calls": calls})
    return plain


def restored(originals: Sequence[BaseMessage], cleaned: list[Json]) -> list[Any]:
    """The messages, with the edits that were made to their dumps."""
    messages = []
    for original, plain in zip(originals, cleaned, strict=True):
        extra = {key: plain[key] for key in original.additional_kwargs if key != "tool_calls"}
        metadata = thawed(original.response_metadata)
        scrub_tokens(metadata)
        changes = {
            "content": plain["content"],
            "additional_kwargs": extra,
            "response_metadata": metadata,
        }
        if isinstance(original, AIMessage):
            pairs = zip(_calls(original), plain["tool_calls"], strict=True)
            calls = [old | {"args": new["arguments"]} for old, new in pairs]
            valid = len(original.tool_calls)
            changes |= {"tool_calls": calls[:valid], "invalid_tool_calls": calls[valid:]}
        messages.append(original.model_copy(update=changes))
    return messages
