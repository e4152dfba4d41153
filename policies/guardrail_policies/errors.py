"""The root of the error tree, kept here because this is the lowest layer."""


class GuardrailError(Exception):
    """The base of every error raised on purpose. No message holds conversation text.

    Example:
        try:
            decision = guard.check(messages)
        except GuardrailError as error:
            log.error("the check failed: %s", error)
    """


class ConfigError(GuardrailError, ValueError):
    """A config, policy, recipe, calibration or model folder cannot be used.

    Example:
        try:
            guard = Guard.from_file("guardrail.yaml")
        except ConfigError as error:
            sys.exit(str(error))
    """
