"""Kinds of value that several parts of the config share."""

from collections import Counter
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be an http or https URL, such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password:
        raise ValueError("should hold no credentials; name a variable in api_key_env")
    if parts.query or parts.fragment:
        raise ValueError("should be a base URL, with no query")
    return url.rstrip("/")


Url = Annotated[str, AfterValidator(_http_url)]
EnvironmentVariable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def refuse_repeated_names(names: list[str], what: str) -> None:
    """Raise `ValueError` if a name occurs twice. `what` is the plural for the message."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"two {what} are named {name!r}; give each its own `name`")
