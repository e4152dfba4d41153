"""Keeps harmful LLM output away from users."""

from guardrail.decision import Cost, Decision, Shadow, SignalPlace, Timings
from guardrail.errors import (
    ConfigError,
    GuardrailError,
    InputError,
    InputTooLargeError,
    OverloadedError,
    TrainingError,
)
from guardrail.guard import Guard
from guardrail_policies.detectors.base import Detector, Span, Text
from guardrail_policies.evidence import Redaction, Vote

__all__ = [
    "ConfigError",
    "Cost",
    "Decision",
    "Detector",
    "Guard",
    "GuardrailError",
    "InputError",
    "InputTooLargeError",
    "OverloadedError",
    "Redaction",
    "Shadow",
    "SignalPlace",
    "Span",
    "Text",
    "Timings",
    "TrainingError",
    "Vote",
]
__version__ = "0.1.0"
