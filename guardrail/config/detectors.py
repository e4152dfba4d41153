"""The `detectors` setting."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema, field_validator, model_validator

from guardrail_policies.detectors.base import LONGEST_LOOKAHEAD
from guardrail_policies.evidence import Record


class DetectorConfig(Record):
    """One of the user's own detectors, and the limits that it runs under."""

    use: Annotated[Any, WithJsonSchema({"type": "string"})]
    """`module:name`, or in Python the function or the object itself."""
    folder: str | None = None
    """Where else the module is looked for. A config file's own folder by default."""
    version: str | None = None
    lookahead: int | None = Field(default=None, ge=0, le=LONGEST_LOOKAHEAD)
    timeout_ms: float = Field(default=5_000, gt=0)
    max_concurrent: int = Field(default=32, ge=1, le=1_024)

    @model_validator(mode="before")
    @classmethod
    def _detector_alone(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping) else {"use": value}

    @field_validator("use")
    @classmethod
    def _names_code(cls, use: Any) -> Any:
        if isinstance(use, str):
            module, _, name = use.partition(":")
            if all(word.isidentifier() for word in f"{module}.{name}".split(".")):
                return use
        elif callable(use) or hasattr(use, "detect"):
            return use
        raise ValueError(
            "should be `module:name`, such as mycompany.checks:find_tickets, "
            "or in Python a function or an object with `detect`"
        )
