"""YAML files validated by pydantic, with errors that name the file, line and key."""

import difflib
import re
import reprlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from guardrail_policies.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)
Location = Sequence[str | int]

MAX_FILE_BYTES = 4_000_000
_MAX_DEPTH = 20
_MAX_NODES = 300_000
_MAX_ERRORS_SHOWN = 10
_SECRET_KEY = re.compile("key|token|password|url", re.IGNORECASE)
_quote = reprlib.Repr()
_quote.maxstring = 120


class Document:
    """A parsed file that remembers where each key stood."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            loader = yaml.SafeLoader(_read(path))
            self._root = loader.get_single_node()
            if self._root is not None:
                self._check_structure(self._root)
            self.content: Any = {} if self._root is None else loader.construct_document(self._root)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise ConfigError(f"{path}:{line}: invalid YAML: {error.problem}") from None
        except RecursionError:
            raise ConfigError(f"{path}: nested more than {_MAX_DEPTH} levels deep") from None
        except ConfigError:
            raise
        except (yaml.YAMLError, ValueError) as error:
            raise ConfigError(f"{path}: invalid YAML: {error}") from None

    def validate(self, model: type[Model]) -> Model:
        """The content as a `model`. Raises `ConfigError`, naming the line of each problem."""
        try:
            return model.model_validate(self.content)
        except ValidationError as error:
            lines = [f"{self.place(at)}: {text}" for at, text in problems(error, model)]
            raise ConfigError("\n".join(lines)) from None

    def place(self, location: Location) -> str:
        """`file:line: key.path`, for the deepest step of `location` that the file has."""
        node = self._root
        line = 0
        for step in location:
            if isinstance(node, yaml.MappingNode):
                for key, value in node.value:
                    if key.value == step:
                        node = value
                        line = key.start_mark.line
            elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
                node = node.value[int(step)]
                line = node.start_mark.line
        return f"{self.path}:{line + 1}: {dotted(location)}"

    def _check_structure(self, root: yaml.Node) -> None:
        pending = [(root, 1)]
        visited = 0
        while pending:
            node, depth = pending.pop()
            visited += 1
            at = f"{self.path}:{node.start_mark.line + 1}"
            if depth > _MAX_DEPTH:
                raise ConfigError(f"{at}: nested more than {_MAX_DEPTH} levels deep")
            if visited > _MAX_NODES:
                raise ConfigError(f"{at}: more than {_MAX_NODES:,} values once aliases expand")
            if isinstance(node, yaml.MappingNode):
                self._refuse_repeated_keys(node)
                pending += [(value, depth + 1) for _, value in node.value]
            elif isinstance(node, yaml.SequenceNode):
                pending += [(value, depth + 1) for value in node.value]

    def _refuse_repeated_keys(self, node: yaml.MappingNode) -> None:
        # YAML keeps the last of two equal keys, which would drop a list of rules in silence.
        seen = set()
        for key, _ in node.value:
            at = f"{self.path}:{key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"{at}: a key must be a plain word")
            if key.value in seen:
                raise ConfigError(f"{at}: {key.value}: this key appears twice")
            seen.add(key.value)


def validate_values(model: type[Model], values: object, what: str) -> Model:
    """Validate settings that were given in code, with the same messages as for a file."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = [f"{what}: {dotted(at)}: {text}" for at, text in problems(error, model)]
        raise ConfigError("\n".join(lines)) from None


def dotted(location: Location) -> str:
    """A location as users see it, such as `rules[0].match`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).lstrip(".") or "top level"


def suggestion(word: object, choices: Sequence[str]) -> str:
    """A "did you mean" to append to a message, or nothing if no choice is close to `word`."""
    close = difflib.get_close_matches(str(word).lower(), choices, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def problems(error: ValidationError, model: type[BaseModel]) -> Iterator[tuple[Location, str]]:
    """The location and a plain description of each of the first few validation errors."""
    details = error.errors()
    for detail in details[:_MAX_ERRORS_SHOWN]:
        # A list whose only item is bad is also reported as too short, which says nothing new.
        if detail["type"] != "too_short" or not detail["input"]:
            yield detail["loc"], _describe(detail, model)


def _describe(detail: ErrorDetails, model: type[BaseModel]) -> str:
    kind = detail["type"]
    value = detail["input"]
    key = str(detail["loc"][-1]) if detail["loc"] else ""
    if kind == "extra_forbidden":
        return "unknown key" + suggestion(key, _keys_beside(model, detail["loc"]))
    if kind == "missing":
        return "this key is required"
    message = detail["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if kind in ("model_type", "dict_type"):
        message = "should be a mapping of keys to values"
    elif kind == "tuple_type":
        message = "should be a list"
    if isinstance(value, dict) or (isinstance(value, list) and kind == "value_error"):
        return message
    if isinstance(value, str) and _SECRET_KEY.search(key):
        return message
    choices = re.findall(r"'([^']*)'", message) if kind == "literal_error" else []
    return f"{message}, got {_quote.repr(value)}{suggestion(value, choices)}"


def _keys_beside(model: type[BaseModel], location: Location) -> list[str]:
    for step in location[:-1]:
        if isinstance(step, str) and step in model.model_fields:
            model = next(_models_in(model.model_fields[step].annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _models_in(argument)
    if not get_args(annotation) and hasattr(annotation, "model_fields"):
        yield annotation


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None
