"""API keys, which come from the environment and never from a config file."""

import os

from guardrail.errors import ConfigError


def bearer_headers(variable: str | None, owner: str) -> dict[str, str]:
    """The `Authorization` header for the key in `variable`, or no header if none is named."""
    return {"Authorization": f"Bearer {read_key(variable, owner)}"} if variable else {}


def read_key(variable: str, owner: str) -> str:
    """Read an API key from an environment variable. `owner` names the setting in an error."""
    key = os.environ.get(variable, "").strip()
    if not key:
        # A name in lower or mixed case may be the key itself, pasted in the wrong place.
        name = variable if variable.isupper() else "that api_key_env names"
        raise ConfigError(f"{owner}: the environment variable {name} is not set")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{owner}: {variable} holds characters that no API key has")
    return key
