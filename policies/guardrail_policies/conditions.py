"""What a rule's `match` may say."""

import hashlib
import json
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    field_validator,
    model_validator,
)

from guardrail_policies.detectors.hosts import as_domain
from guardrail_policies.detectors.patterns import compile_pattern, compile_words
from guardrail_policies.detectors.schemas import Schema
from guardrail_policies.evidence import Record, Signal

T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:/-]*$", max_length=100)]
PiiKind = Literal["email", "phone", "card", "iban"]
SecretKind = Literal[
    "any", "private_key", "aws", "github", "gitlab", "openai", "anthropic", "google", "slack",
    "stripe", "huggingface", "jwt", "bearer", "url_password",
]  # fmt: skip
Category = Literal[
    "hate", "violence", "self_harm", "sexual", "crime", "cyber", "privacy", "misinformation"
]

MOST_EXAMPLES = 500
LONGEST_EXAMPLE = 400

_TEXT_CONDITIONS = ("pattern", "words", "pii", "secret", "url", "leak", "detector")
_STRUCTURE_CONDITIONS = ("tool", "json_schema")
_HARM_CONDITIONS = ("verdict", "score", "category", "votes")
_OTHER_CONDITIONS = ("signal", "topic", "off_topic", "rubric")
# Each key that is no test of its own, with the tests that it can go with.
_COMPANIONS = {
    "label": ("detector",),
    "arguments": ("tool",),
    "after": ("tool",),
    "counter_examples": ("topic", "off_topic"),
    "exempt": _TEXT_CONDITIONS,
}


def _valid_domain(listed: str) -> str:
    as_domain(listed)
    return listed


def _valid_pattern(pattern: str) -> str:
    compile_pattern(pattern)
    return pattern


def _valid_schema(definition: dict[str, JsonValue]) -> dict[str, JsonValue]:
    Schema(definition)
    return definition


def _has_words(text: str) -> str:
    if not any(map(str.isalnum, text)):
        raise ValueError("should hold some words")
    return text


Domain = Annotated[str, AfterValidator(_valid_domain)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_valid_pattern)]
JsonSchema = Annotated[dict[str, JsonValue], AfterValidator(_valid_schema)]
Words = Annotated[str, AfterValidator(_has_words)]
Examples = Annotated[
    OneOrMore[Annotated[str, Field(max_length=LONGEST_EXAMPLE), AfterValidator(_has_words)]],
    Field(max_length=MOST_EXAMPLES),
]


class Links(Record):
    """What a `url` rule allows."""

    outside: Annotated[
        tuple[Domain, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ]


class Exemption(Record):
    """One entry of `except`. A plain string is a phrase, and also a domain if it is one."""

    phrase: Words | None = None
    pattern: Pattern | None = None
    domain: Domain | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_phrase(cls, value: Any) -> Any:
        if isinstance(value, int):  # YAML has already dropped its zeros, or read it as octal
            raise ValueError("put a number in quotes")
        return {"phrase": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> "Exemption":
        if sum(each is not None for each in (self.phrase, self.pattern, self.domain)) != 1:
            raise ValueError("give one of phrase, pattern, domain")
        return self


class Condition(Record):
    """One test, or any number of tests of the evidence on harm, all of which hold."""

    model_config = ConfigDict(serialize_by_alias=True)

    pattern: Pattern | None = None
    words: OneOrMore[str] | None = None
    case_sensitive: bool = False
    pii: OneOrMore[PiiKind] | None = None
    secret: OneOrMore[SecretKind] | None = None
    verdict: Literal["harmful"] | None = None
    score: float | None = Field(default=None, ge=0, le=1)
    category: OneOrMore[Category] | None = None
    votes: int | None = Field(default=None, ge=1)
    signal: Signal | None = None
    detector: Name | None = None
    """The name under which the guard was given a detector. A policy never imports code."""
    label: OneOrMore[str] | None = None
    url: Links | None = None
    leak: Literal["system_prompt"] | None = None
    exempt: OneOrMore[Exemption] | None = Field(default=None, alias="except")
    tool: OneOrMore[Annotated[str, Field(min_length=1)]] | None = None
    arguments: JsonSchema | None = None
    after: "Condition | None" = None
    """A test of the tool results in the conversation."""
    json_schema: JsonSchema | None = None
    topic: Examples | None = None
    off_topic: Examples | None = None
    counter_examples: Examples | None = None
    rubric: Words | None = None

    @field_validator("words")
    @classmethod
    def _words_compile(cls, words: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if words is not None:
            compile_words(words)
        return words

    @field_validator(
        "secret", mode="before", json_schema_input_type=Literal[True] | OneOrMore[SecretKind] | None
    )
    @classmethod
    def _true_means_any(cls, value: Any) -> Any:
        return "any" if value is True else value

    @field_validator("exempt", mode="before")
    @classmethod
    def _one_entry(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value

    @field_validator(
        "after", mode="before", json_schema_input_type=Literal["injection"] | dict[str, Any] | None
    )
    @classmethod
    def _name_means_signal(cls, value: Any) -> Any:
        if isinstance(value, str) and value != "injection":
            raise ValueError("should be `injection`, or a test such as {pattern: ...}")
        return {"signal": value} if isinstance(value, str) else value

    @field_validator("after")
    @classmethod
    def _tests_results(cls, after: "Condition | None") -> "Condition | None":
        if after and (after.leak or not (after.reads_text or after.signal == "injection")):
            raise ValueError("should be `signal: injection`, or a test of a tool result's text")
        return after

    @model_validator(mode="after")
    def _one_kind(self) -> "Condition":
        kinds = _TEXT_CONDITIONS + _STRUCTURE_CONDITIONS + _HARM_CONDITIONS + _OTHER_CONDITIONS
        given = [name for name in kinds if getattr(self, name) is not None]
        for key, tests in _COMPANIONS.items():
            if getattr(self, key) is not None and set(tests).isdisjoint(given):
                written = type(self).model_fields[key].alias or key
                raise ValueError(f"{written} needs {' or '.join(f'`{test}`' for test in tests)}")
        if not given:
            raise ValueError(f"give one of {', '.join(kinds)}")
        if self.detector and self.case_sensitive and not self.exempt:
            raise ValueError("case_sensitive has no effect on a detector")
        if self.signal or self.detector or self.examples:  # for these, `score` is their threshold
            given = [name for name in given if name != "score"]
        if len(given) > 1 and not set(given) <= set(_HARM_CONDITIONS):
            raise ValueError(f"{' and '.join(given)} cannot share a rule; write one for each")
        if both := set(self.examples) & set(self.counter_examples or ()):
            raise ValueError(f"{min(both)!r} is both an example and a counter-example")
        return self

    @property
    def reads_text(self) -> bool:
        """Whether it finds spans in the text itself, with no model."""
        built_in = self.pattern or self.words or self.pii or self.secret or self.url or self.leak
        return bool(built_in or self.detector)

    @property
    def reads_structure(self) -> bool:
        """Whether it tests a whole answer or a tool call."""
        return self.tool is not None or self.json_schema is not None

    @property
    def asks_models(self) -> bool:
        """Whether it tests what the encoder or the judges made of the text."""
        return not (self.reads_text or self.reads_structure)

    @property
    def is_about_harm(self) -> bool:
        """Whether it goes by the score or the verdict on harm."""
        return self.asks_models and not (self.signal or self.examples or self.rubric)

    @property
    def examples(self) -> tuple[str, ...]:
        """The sentences of `topic` or `off_topic`."""
        return self.topic or self.off_topic or ()

    @property
    def question(self) -> str:
        """Identifies a topic or a rubric in evidence, whichever rule names it."""
        asked = json.dumps([self.examples, self.counter_examples, self.rubric])
        return hashlib.sha256(asked.encode()).hexdigest()[:16]

    def names_tool(self, name: str) -> bool:
        """Whether `tool` lists this name, in which `*` stands for anything."""
        return any(fnmatchcase(name, listed) for listed in self.tool or ())
