"""One error tree. No message holds conversation text."""

from guardrail_policies.errors import ConfigError, GuardrailError

__all__ = [
    "ConfigError",
    "GuardrailError",
    "InputError",
    "InputTooLargeError",
    "OverloadedError",
    "TrainingError",
]


class InputError(GuardrailError, ValueError):
    """A conversation or a data file is malformed."""


class InputTooLargeError(InputError):
    """Input is past a stated limit. It is refused, never clipped."""


class OverloadedError(GuardrailError):
    """The encoder's queue, the judges or the audit log's disk is full. Try again."""


class TrainingError(GuardrailError):
    """Training or calibration cannot go on."""
