"""Patterns on RE2, which does not backtrack."""

from collections.abc import Sequence
from typing import Any

import re2

from guardrail_policies.detectors.folding import Finder
from guardrail_policies.detectors.words import Words


def compile_regex(pattern: str, case_sensitive: bool = True) -> Any:
    """Compile an RE2 pattern. Raises `ValueError` if it is not one."""
    options = re2.Options()
    options.case_sensitive = case_sensitive
    options.log_errors = False
    options.max_mem = 64 << 20
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0]
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
        raise ValueError(
            f"not an RE2 pattern ({reason[:100]}); RE2 has no look-around or back-references"
        ) from None


def compile_pattern(pattern: str, case_sensitive: bool = False) -> Finder:
    """A finder for a rule's `pattern`. Raises `ValueError` if it matches empty text."""
    regex = compile_regex(pattern, case_sensitive)
    if regex.search(""):
        raise ValueError("this pattern matches empty text")
    return lambda text: (m.span() for m in regex.finditer(text) if m.end() > m.start())


def compile_words(words: Sequence[str], case_sensitive: bool = False) -> Finder:
    """A finder for whole words or phrases. Any run of white space stands for a space."""
    return Words(words, lambda pattern: compile_regex(pattern, case_sensitive))
