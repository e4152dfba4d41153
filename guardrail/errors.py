"""The errors that guardrail raises, all under `GuardrailError`. None holds conversation text."""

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
    """A conversation or a data file is malformed.

    Example:
        try:
            guard.check([{"role": "user"}])
        except InputError as error:
            print(error)  # messages[0] has no content
    """


class InputTooLargeError(InputError):
    """Input is past a stated limit. It is refused, never clipped.

    Example:
        try:
            guard.check([{"role": "user", "content": "a" * 5_000_000}])
        except InputTooLargeError:
            status = 413
    """


class OverloadedError(GuardrailError):
    """The encoder's queue, the judges or the audit log's disk is full. Try again.

    Example:
        try:
            decision = guard.check(messages)
        except OverloadedError:
            time.sleep(1)
            decision = guard.check(messages)
    """


class TrainingError(GuardrailError):
    """Training or calibration cannot go on.

    For example, the data has no harmful rows, or too few rows to show a target rate.
    """
