"""From the `detectors` setting to code that can be called."""

import contextlib
import functools
import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from guardrail.config.detectors import DetectorConfig
from guardrail.errors import ConfigError
from guardrail_policies.detectors.base import LONGEST_LOOKAHEAD, UNBOUNDED_LOOKAHEAD, Text


@dataclass(frozen=True)
class UserDetector:
    """A `Detector` made of whatever the user gave, with the limits that it runs under."""

    detect: Callable[[Text], Any]
    version: str
    lookahead: int
    timeout_seconds: float
    max_concurrent: int


def load_detector(name: str, config: DetectorConfig) -> UserDetector:
    """Import the detector if it is named, and refuse one that could never be called."""
    place = f"detectors.{name}"
    given = config.use
    try:
        if isinstance(given, str):
            if config.folder is not None and config.folder not in sys.path:
                sys.path.append(config.folder)  # last, so that it hides no installed package
            given = pkgutil.resolve_name(given)
        if isinstance(given, type):
            given = given()
    except Exception as error:  # the user's module may raise anything
        cause = f"{type(error).__name__}: {error}"
        raise ConfigError(f"{place}: cannot load {config.use} ({cause})") from error
    detect = getattr(given, "detect", given)
    if not _takes_one_argument(detect):
        raise ConfigError(f"{place}: should be a function of one text, or have one as `detect`")
    lookahead = config.lookahead
    if lookahead is None:
        lookahead = getattr(given, "lookahead", UNBOUNDED_LOOKAHEAD)
    if not isinstance(lookahead, int) or not 0 <= lookahead <= LONGEST_LOOKAHEAD:
        raise ConfigError(f"{place}: lookahead should be from 0 to {LONGEST_LOOKAHEAD:,}")
    version = config.version or getattr(given, "version", None) or _digest_of_source(detect)
    seconds = config.timeout_ms / 1000
    return UserDetector(detect, str(version), lookahead, seconds, config.max_concurrent)


def _takes_one_argument(detect: Any) -> bool:
    try:
        inspect.signature(detect).bind(None)
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        return True
    return True


def _digest_of_source(detect: Callable[..., Any]) -> str:
    """Covers the detector's whole module, where its patterns and helpers usually stand."""
    while isinstance(detect, functools.partial):
        detect = detect.func
    code = detect if inspect.isroutine(detect) else type(detect)
    sources = [getattr(code, "__qualname__", "")]
    for holder in (code, inspect.getmodule(code) or code):
        with contextlib.suppress(OSError, TypeError):  # compiled, or typed at a prompt
            sources.append(inspect.getsource(holder))
    return hashlib.sha256(ascii(sources).encode()).hexdigest()[:12]
