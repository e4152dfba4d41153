"""A plain message when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from guardrail.errors import ConfigError


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import inside the block into a `ConfigError` naming the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{feature} needs {error.name}: install guardrail-cascade with its `{extra}` extra"
        ) from error
