"""The root of the error tree, kept here because this is the lowest layer."""


class GuardrailError(Exception):
    """The base of every error raised on purpose. No message holds conversation text."""


class ConfigError(GuardrailError, ValueError):
    """A config, policy, recipe, calibration or model folder cannot be used."""
