"""Finding the request among a function's arguments, and putting it back once it is redacted."""

import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from guardrail import InputError
from guardrail.conversation.editing import thawed
from guardrail.conversation.exchange import as_mapping, refuse_unwieldy
from guardrail_adapters.wire.base import Json

_USUAL_NAMES = ("messages", "prompt", "question", "query", "message", "text")
_COLLECTIONS = (list, tuple, deque, set, frozenset)

Name = str | int


class RequestArguments:
    """The arguments of one call to a guarded function that hold its request."""

    def __init__(self, bound: inspect.BoundArguments, request: str | None) -> None:
        bound.apply_defaults()
        given: dict[Name, Any] = {}
        self._holders: dict[Name, Any] = {}
        for name, value in bound.arguments.items():
            holder: Any = bound.arguments
            own: dict[Any, Any] = {name: value}
            kind = bound.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD and name != request:
                holder = value
                own = value
            elif kind is inspect.Parameter.VAR_POSITIONAL and name != request:
                holder = list(value)
                bound.arguments[name] = holder
                own = dict(enumerate(value))
            given |= {key: item for key, item in own.items() if item is not None}
            self._holders |= dict.fromkeys(own, holder)
        names = [request] if request else _request_names(given)
        self._values = {name: given[name] for name in names if name in given}
        for key, value in self._values.items():
            refuse_unwieldy(value, str(key))

    def messages(self) -> list[Json]:
        """A copy of the request as chat messages. A bare string becomes a user's turn."""
        messages: list[Json] = []
        for name, value in self._values.items():
            messages.extend(_messages_in(value, str(name)))
        return messages

    def replace(self, cleaned: list[Json]) -> None:
        """Put redacted text back in the arguments. `cleaned` is what `messages` gave, redacted."""
        remaining = iter(cleaned)
        for name, value in self._values.items():
            self._holders[name][name] = _rebuilt(value, remaining)


def _request_names(given: dict[Name, Any]) -> list[Name]:
    usual: list[Name] = [name for name in _USUAL_NAMES if name in given]
    # Text that can be read only once, or bytes, is chosen too, and so ends in an error.
    names = [
        name for name in usual if isinstance(given[name], Iterable) or _is_message(given[name])
    ]
    names = [name for name in names if not _is_record(given[name])]
    if not any(_holds_text(given[name]) for name in names):
        names += [name for name in given if name not in names and _holds_text(given[name], False)]
    # History comes first, since only what follows it is new and can block.
    names.sort(key=lambda name: not _holds_messages(given[name]))
    return names or [name for name in usual if not isinstance(given[name], int | float)]


def _is_record(value: object) -> bool:
    """A pydantic model can be iterated, but it is no collection of texts."""
    return hasattr(value, "model_dump") and not _is_message(value)


def _is_message(value: object) -> bool:
    plain = as_mapping(value)
    return isinstance(plain, Mapping) and "role" in plain


def _holds_messages(value: object) -> bool:
    return isinstance(value, _COLLECTIONS) and any(map(_is_message, value))


def _holds_text(value: object, in_mappings: bool = True) -> bool:
    """Whether a value could be a request.

    Under a name that says nothing, a mapping is more likely to be settings than a request, so
    `in_mappings` is false there.
    """
    if isinstance(value, _COLLECTIONS):
        return any(in_mappings or _is_turn(item) for item in value)
    if isinstance(value, str) or _is_message(value):
        return True
    return in_mappings and isinstance(value, Mapping)


def _is_turn(item: object) -> bool:
    """Whether it is a text, a message, or a pair such as `("user", "Hello")`."""
    if isinstance(item, list | tuple):
        return len(item) == 2 and all(isinstance(half, str) for half in item)
    return isinstance(item, str) or _is_message(item)


def _messages_in(value: Any, place: str) -> Iterator[Json]:
    if isinstance(value, str):
        yield {"role": "user", "content": value}
    elif _is_message(value):
        plain = as_mapping(value)
        refuse_unwieldy(plain, place)
        yield thawed(plain)
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _messages_in(item, f"a value of {place}")
    elif isinstance(value, _COLLECTIONS):
        for number, item in enumerate(value):
            yield from _messages_in(item, f"{place}[{number}]")
    elif not isinstance(value, int | float | None):
        raise InputError(
            f"{place} must be text, a message or a list of them, not {type(value).__name__}; "
            "if another parameter holds the request, name it with request="
        )


def _rebuilt(value: Any, cleaned: Iterator[Json]) -> Any:
    if isinstance(value, str):
        return next(cleaned)["content"]
    if _is_message(value):
        return next(cleaned)
    if isinstance(value, Mapping):
        return {key: _rebuilt(item, cleaned) for key, item in value.items()}
    if not isinstance(value, _COLLECTIONS):
        return value
    items = [_rebuilt(item, cleaned) for item in value]
    if hasattr(value, "_make"):  # a named tuple
        return value._make(items)
    return next(kind for kind in _COLLECTIONS if isinstance(value, kind))(items)
