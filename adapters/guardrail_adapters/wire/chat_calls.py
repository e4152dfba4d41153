"""Which call each streamed fragment of a Chat Completions tool call belongs to.

The OpenAI SDK joins all fragments that share an index. But some providers give every call the
index 0, and their clients start a call at each new id. Both readings are checked.
"""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field

from guardrail.conversation.parts import Field, Part
from guardrail_adapters.wire.base import Json, index_of


@dataclass(slots=True)
class _Index:
    call_id: object = None
    calls_before: int = 0
    name: str = ""
    """As a client that goes by ids has it."""
    arguments: list[str] = field(default_factory=list)
    runs_on: bool = False
    """A new id came inside the arguments, so they are one text from here on."""


class StreamedCalls:
    """Sorts the tool-call fragments of one streamed choice into their calls."""

    def __init__(self) -> None:
        self._indexes: dict[int, _Index] = {}

    def add(self, fragment: Json, position: int) -> tuple[Hashable, list[Part]]:
        """The key of the fragment's call, and the names that only the other reading gives."""
        number = index_of(fragment, "index", position)
        if number < 0:  # the SDK uses it on a list
            number = max(0, len(self._indexes) + number)
        index = self._indexes.setdefault(number, _Index())
        function = fragment.get("function")
        function = function if isinstance(function, dict) else {}
        name = function.get("name") or ""
        others: list[Part] = []
        if name and fragment.get("id") and fragment["id"] != index.call_id:
            if index.name:
                others = _start_anew(index, name)
            index.call_id = fragment["id"]
            index.name = ""
        index.name += name
        if isinstance(function.get("arguments"), str) and not index.runs_on:
            index.arguments.append(function["arguments"])
        return (number, index.calls_before), others


def _start_anew(index: _Index, name: str) -> list[Part]:
    # After a whole object, the SDK's joined arguments are not JSON, so no call comes of them.
    if not index.runs_on and _is_whole_object("".join(index.arguments)):
        index.calls_before += 1
        index.arguments = []
        return [_name_part(index.name + name, is_called=False)]
    index.runs_on = True
    return [_name_part(index.name, is_called=True), _name_part(name, is_called=True)]


def _name_part(name: str, is_called: bool) -> Part:
    traits = {"editable": False, "rules_only": True, "tool": name if is_called else None}
    return Part.of("name", "tool_call", [Field(("name",), name)], **traits)


def _is_whole_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
