"""Example cases, kept beside a policy in NAME.tests.yaml."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from guardrail_policies.conditions import Name, OneOrMore
from guardrail_policies.errors import ConfigError
from guardrail_policies.evidence import Action, Record
from guardrail_policies.files.documents import Document


class Case(Record):
    """One test of a policy: a conversation, and the decision that it should get."""

    name: str = Field(min_length=1)
    prompt: str | None = None
    response: str | None = None
    messages: list[dict[str, Any]] | None = Field(default=None, min_length=1)
    context: dict[str, Any] | None = None
    """What detectors get as `context`."""
    action: Action
    rules: OneOrMore[Name] | None = None
    """Exactly the rules that decide."""
    delivered: str | None = None

    @model_validator(mode="after")
    def _has_text(self) -> "Case":
        if (self.messages is None) == (self.prompt is None and self.response is None):
            raise ValueError("give either messages, or a prompt, a response or both")
        return self

    def conversation(self) -> list[dict[str, Any]]:
        """The case's messages, built from its prompt and response if it lists none."""
        if self.messages:
            return self.messages
        turns = (("user", self.prompt), ("assistant", self.response))
        return [{"role": role, "content": text} for role, text in turns if text is not None]


class CaseFile(Record):
    """The contents of a NAME.tests.yaml file."""

    version: Literal[1] = 1
    cases: tuple[Case, ...] = Field(min_length=1)


def cases_beside(policy: Path) -> Path:
    """The path where a policy file's cases are kept."""
    return policy.with_name(f"{policy.stem}.tests.yaml")


def load_cases(path: Path) -> list[tuple[str, Case]]:
    """Each case with its place in the file."""
    if not path.exists():
        raise ConfigError(f"{path}: no such file; write the cases there, or name them with --cases")
    document = Document(path)
    cases = document.validate(CaseFile).cases
    return [(document.place(["cases", index]), case) for index, case in enumerate(cases)]
