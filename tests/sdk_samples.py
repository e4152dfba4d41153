"""Samples of the SDKs' own types, one for each string that they can hold."""

import collections.abc
import types
import typing
from dataclasses import dataclass
from functools import cache

import pydantic
import typing_extensions

HERE = "<the leaf>"
_WRAPPERS = (typing.Annotated, typing_extensions.Required, typing_extensions.NotRequired)
_LISTS = (list, collections.abc.Iterable, collections.abc.Sequence)


@dataclass(frozen=True)
class Leaf:
    place: str
    """Such as `output[].<message>content[].<output_text>text`."""
    sample: object
    """The smallest value that has the leaf, with HERE in its place."""


def leaves(kind, within=()):
    kind = _bare(kind)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is str:
        yield Leaf("", HERE)
    elif kind in (object, typing.Any):
        yield Leaf(".*", {"id": HERE})
    elif origin in (typing.Union, types.UnionType):
        for option in arguments:
            yield from leaves(option, within)
    elif _is_list(origin):
        for leaf in leaves(arguments[0], within):
            yield Leaf(f"[]{leaf.place}", [leaf.sample])
    elif origin in (dict, collections.abc.Mapping):
        for leaf in leaves(arguments[1], within):
            yield Leaf(f".*{leaf.place}", {"id": leaf.sample})
    elif _is_record(kind) and kind not in within:
        shell = smallest(kind)
        tag = shell.get("type") or shell.get("role")
        for name, (own, _) in _fields(kind).items():
            for leaf in leaves(own, (*within, kind)):
                step = f"<{tag}>.{name}" if tag else f".{name}"
                yield Leaf(step + leaf.place, shell | {name: leaf.sample})


def smallest(kind):
    kind = _bare(kind)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Literal, typing_extensions.Literal):
        return arguments[0]
    if origin in (typing.Union, types.UnionType):
        return smallest(arguments[0])
    if _is_list(origin):
        return []
    if _is_record(kind):
        fields = _fields(kind).items()
        wanted = {"type", "content"} if "role" in _fields(kind) else {"type"}
        return {name: smallest(own) for name, (own, needed) in fields if needed or name in wanted}
    return {str: "x", int: 0, float: 0, bool: False, type(None): None}.get(kind, {})


def _bare(kind):
    while typing.get_origin(kind) in _WRAPPERS or hasattr(kind, "__value__"):
        kind = kind.__value__ if hasattr(kind, "__value__") else typing.get_args(kind)[0]
    return kind


def _is_list(origin):
    return origin in _LISTS or getattr(origin, "__name__", "") == "SequenceNotStr"


def _is_record(kind):
    is_model = isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)
    return is_model or typing_extensions.is_typeddict(kind)


@cache
def _fields(kind):
    """The type of each field by its name on the wire, and whether it is required."""
    if typing_extensions.is_typeddict(kind):
        hints = typing_extensions.get_type_hints(kind, include_extras=True)
        return {
            name: (hint, typing.get_origin(hint) is typing_extensions.Required)
            for name, hint in hints.items()
        }
    kind.model_rebuild()
    return {
        field.alias or name: (field.annotation, field.is_required())
        for name, field in kind.model_fields.items()
    }
