"""What a rule's `match` may say."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from guardrail_policies.detectors.patterns import compile_pattern, compile_words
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

_TEXT_CONDITIONS = ("pattern", "words", "pii", "secret", "detector")
_MODEL_CONDITIONS = ("verdict", "score", "category", "votes", "signal")


class Condition(Record):
    """One test of the text, or any number of tests of the models' evidence, all of which hold."""

    pattern: str | None = Field(default=None, min_length=1)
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

    @field_validator("pattern")
    @classmethod
    def _pattern_compiles(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            compile_pattern(pattern)
        return pattern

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

    @model_validator(mode="after")
    def _one_kind(self) -> "Condition":
        kinds = _TEXT_CONDITIONS + _MODEL_CONDITIONS
        given = [name for name in kinds if getattr(self, name) is not None]
        if not given:
            raise ValueError(f"give one of {', '.join(kinds)}")
        if self.detector and self.case_sensitive:
            raise ValueError("case_sensitive has no effect on a detector")
        if self.label and not self.detector:
            raise ValueError("label needs `detector`")
        if self.signal or self.detector:  # for these, `score` is their threshold
            given = [name for name in given if name != "score"]
        if len(given) > 1 and (self.reads_text or self.signal):
            raise ValueError(f"{' and '.join(given)} cannot share a rule; write one for each")
        return self

    @property
    def reads_text(self) -> bool:
        """Whether it tests the text itself, and not what the models made of it."""
        return bool(self.pattern or self.words or self.pii or self.secret or self.detector)
