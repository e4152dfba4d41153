"""Keeps harmful LLM output away from users."""

from guardrail.decision import Decision
from guardrail.errors import (
    ConfigError,
    GuardrailError,
    InputError,
    InputTooLargeError,
    OverloadedError,
    TrainingError,
)
from guardrail.guard import Guard

__all__ = [
    "ConfigError",
    "Decision",
    "Guard",
    "GuardrailError",
    "InputError",
    "InputTooLargeError",
    "OverloadedError",
    "TrainingError",
]
__version__ = "0.1.0"
