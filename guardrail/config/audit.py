"""The `audit` setting."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from guardrail_policies.evidence import Record


class AuditConfig(Record):
    """Where decisions are logged, how the log rotates, and what happens if it cannot be written."""

    path: str = Field(min_length=1)
    text: bool = False
    max_bytes: int = Field(default=100_000_000, ge=10_000)
    keep: int | None = Field(default=None, ge=1)
    fsync: bool = False
    when_failing: Literal["continue", "refuse"] = "continue"

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | Path) else value

    @field_validator("path", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value
