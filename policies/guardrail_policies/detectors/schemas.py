"""Whether a text is JSON that fits a schema."""

import difflib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

_HOLD_A_SCHEMA = {
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items",
    "not", "oneOf", "prefixItems", "propertyNames", "then", "unevaluatedItems",
    "unevaluatedProperties",
}  # fmt: skip
_HOLD_NAMED_SCHEMAS = {
    "$defs",
    "definitions",
    "dependentSchemas",
    "patternProperties",
    "properties",
}
_ASSERTIONS = {
    "$ref", "const", "dependentRequired", "enum", "exclusiveMaximum", "exclusiveMinimum", "format",
    "maxContains", "maxItems", "maxLength", "maxProperties", "maximum", "minContains", "minItems",
    "minLength", "minProperties", "minimum", "multipleOf", "pattern", "required", "type",
    "uniqueItems",
}  # fmt: skip
_KEYWORDS = sorted(_HOLD_A_SCHEMA | _HOLD_NAMED_SCHEMAS | _ASSERTIONS)
_OTHER_KEYWORDS = {
    "contentEncoding", "contentMediaType", "contentSchema", "default", "dependencies",
    "deprecated", "description", "discriminator", "example", "examples", "readOnly", "title",
    "writeOnly",
}  # fmt: skip
_MAX_DEPTH = 64


class Schema:
    """A compiled JSON Schema. Its patterns run in linear time, and no `$ref` is fetched."""

    def __init__(self, definition: Mapping[str, Any]) -> None:
        """Raises `ValueError` if the definition is not a schema."""
        import jsonschema_rs

        for keyword in _unknown_keywords(definition):
            close = difflib.get_close_matches(keyword, _KEYWORDS, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise ValueError(
                f"{keyword!r} is no keyword of JSON Schema, and would test nothing{hint}"
            )
        try:
            self._validator = jsonschema_rs.validator_for(
                dict(definition),
                validate_formats=True,
                pattern_options=jsonschema_rs.RegexOptions(),
                offline=True,
            )
        except jsonschema_rs.ValidationError as error:
            place = "".join(f"/{step}" for step in error.instance_path) or "its top"
            raise ValueError(f"not a usable JSON Schema: {error.message}, at {place}") from None

    def fits(self, text: str) -> bool:
        """False also if the text does not parse, repeats a key or is nested past 64 levels."""
        try:
            value = _DECODER.decode(text)
            is_shallow = text.count("[") + text.count("{") <= _MAX_DEPTH or _is_shallow(value)
            return is_shallow and self._validator.is_valid(value)
        except (ValueError, RecursionError):
            return False


def _unknown_keywords(schema: Any) -> Iterator[str]:
    """The standard ignores these, so a misspelt one would let everything fit."""
    if isinstance(schema, list):
        for each in schema:
            yield from _unknown_keywords(each)
    elif isinstance(schema, Mapping):
        for key, value in schema.items():
            if key in _HOLD_A_SCHEMA:
                yield from _unknown_keywords(value)
            elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, Mapping):
                yield from _unknown_keywords(list(value.values()))
            elif not (key in _KEYWORDS or key in _OTHER_KEYWORDS or key.startswith(("$", "x-"))):
                yield key


def _is_shallow(value: object) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        lists = (each for each in level if isinstance(each, list))
        objects = (each.values() for each in level if isinstance(each, dict))
        level = [item for items in (*lists, *objects) for item in items]
        if not level:
            return True
    return False


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers differ on which of two equal keys counts, so the tool may not read what was checked.
    unique = dict(pairs)
    if len(unique) < len(pairs):
        raise ValueError("a key is repeated")
    return unique


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _finite(written: str) -> float:
    number = float(written)
    if abs(number) == float("inf"):
        _refuse_constant("a number this large")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_constant=_refuse_constant, parse_float=_finite
)
