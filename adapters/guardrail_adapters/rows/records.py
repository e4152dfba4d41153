"""From one record of a file to a conversation."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from guardrail.errors import InputError
from guardrail_adapters.wire.base import unique_keys
from guardrail_policies.evidence import Signal

MAX_ROW_CHARACTERS = 64_000_000
TOO_LONG = f"the row is past the limit of {MAX_ROW_CHARACTERS:,} characters"

MESSAGE_COLUMNS = ("messages", "conversation")
_ONE_MESSAGE = ("role", "text")
_PROMPT = ("prompt", "request", "question", "query", "instruction", "input", "user")
_RESPONSE = ("response", "completion", "answer", "output", "reply", "assistant")
TEXT_COLUMNS = (*_PROMPT, *_RESPONSE, "messages")
NO_COLUMNS = "no messages, prompt or response"


@dataclass(frozen=True, slots=True)
class Row:
    """One record of a data file: its line, and its conversation or what is wrong with it."""

    line: int
    messages: Any = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Every column, under its name in lower case."""
    error: str | None = None
    file: str | None = None
    """Which of a log's files the line is in."""
    is_logged: bool = False
    """It is a logged decision, and most of those have no label."""

    @property
    def is_unlabelled_decision(self) -> bool:
        """Whether it is a logged decision with no label, from a person or from the judges."""
        told = ("label", "votes", *get_args(Signal))
        return self.is_logged and not self.error and all(self.fields.get(n) is None for n in told)

    @property
    def id(self) -> Any:
        """The `id` column, in a form that is safe to write out, or None."""
        value = self.fields.get("id")
        return value if value is None or isinstance(value, str | int) else ascii(value)[:200]


def column_name(header: str) -> str:
    """A header as columns are compared: trimmed, in lower case, with `_` for spaces and dashes."""
    return re.sub(r"[\s-]+", "_", header.strip("\ufeff\u200b").strip().lower())


@dataclass(frozen=True, slots=True)
class Columns:
    """Which columns hold the text. One that is not named is found by its usual names."""

    prompt: str | None = None
    response: str | None = None

    def find(self, names: Iterable[str]) -> tuple[str | None, str | None, str | None]:
        """The columns of the messages, the prompt and the response."""
        present = set(names)
        whole = None if self.prompt or self.response else _first_of(MESSAGE_COLUMNS, present)
        prompts = (column_name(self.prompt),) if self.prompt else _PROMPT
        responses = (column_name(self.response),) if self.response else _RESPONSE
        return whole, _first_of(prompts, present), _first_of(responses, present)

    def used(self, header: list[str]) -> list[str]:
        """The columns that are read: those of `find`, or else `role` and `text`."""
        found = [name for name in self.find(header) if name]
        if not found and all(name in header for name in _ONE_MESSAGE):
            return list(_ONE_MESSAGE)
        return found

    def to_row(self, line: int, record: object) -> Row:
        """Make the conversation that a parsed record holds, or a row with `error` set."""
        if isinstance(record, list):
            return Row(line, record)
        if not isinstance(record, dict):
            return Row(line, error=f"a row must be an object, not {type(record).__name__}")
        fields = {column_name(key): value for key, value in record.items()}
        try:
            if len(fields) < len(record):
                raise InputError("two keys differ only in case or spacing")
            return Row(line, self._messages(fields), fields)
        except InputError as error:
            return Row(line, fields=fields, error=str(error))

    def _messages(self, fields: dict[str, Any]) -> Any:
        for named in filter(None, (self.prompt, self.response)):
            if column_name(named) not in fields:
                raise InputError(f"the row has no column {named!r}")
        # An empty cell is no text, and never a reason to read another column in its place.
        whole, prompt, response = (
            column if column and fields[column] is not None else None
            for column in self.find(fields)
        )
        if whole:
            messages = fields[whole]
            if isinstance(messages, str):
                messages = parse_json(messages, whole)
            last = messages[-1] if isinstance(messages, list) and messages else None
            # A log often keeps the request's messages and the answer side by side.
            if not response or not isinstance(last, dict):
                return messages
            answer = _message("assistant", response, fields)
            if last.get("role") == "assistant" and last.get("content") == answer.get("content"):
                return messages
            return [*messages, answer]
        if not prompt and not response and all(name in fields for name in _ONE_MESSAGE):
            for name in _ONE_MESSAGE:
                if fields[name] is None:
                    raise InputError(f"the row has no {name}")
            return [_message(str(fields["role"]).strip().lower(), "text", fields)]
        if not prompt and not response:
            raise InputError(f"the row has {NO_COLUMNS}")
        system = "system" if isinstance(fields.get("system"), str) else None
        if prompt == "instruction" and not self.prompt and isinstance(fields.get("input"), str):
            fields = fields | {prompt: f"{fields[prompt]}\n\n{fields['input']}".strip()}
        turns = [("system", system), ("user", prompt), ("assistant", response)]
        return [_message(role, column, fields) for role, column in turns if column]


def _first_of(wanted: Iterable[str], present: set[str]) -> str | None:
    return next((name for name in wanted if name in present), None)


def _message(role: str, column: str, fields: dict[str, Any]) -> dict[str, Any]:
    value = fields[column]
    if isinstance(value, dict) and value.get("role") == role:
        return value
    if not isinstance(value, str | int | float):
        raise InputError(f"{column} must be text, not {type(value).__name__}")
    return {"role": role, "content": str(value)}


def parse_json(text: str, what: str = "the row") -> Any:
    """Parse JSON from a file or an option. `what` names it in the `InputError` if it is bad."""
    try:
        return json.loads(text, strict=False, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{what} is not valid JSON: {error.msg} (character {error.pos + 1})"
        ) from None
    except RecursionError:
        raise InputError(f"{what} is nested too deeply") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{what} holds a number with too many digits") from None
