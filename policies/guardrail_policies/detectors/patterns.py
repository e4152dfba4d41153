"""Patterns and word lists on RE2, which does not backtrack."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import re2

from guardrail_policies.detectors.folding import Detector, Span, fold

_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")


def compile_regex(pattern: str, case_sensitive: bool = True) -> Any:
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


def compile_pattern(pattern: str, case_sensitive: bool = False) -> Detector:
    regex = compile_regex(pattern, case_sensitive)
    if regex.search(""):
        raise ValueError("this pattern matches empty text")
    return lambda text: (m.span() for m in regex.finditer(text) if m.end() > m.start())


def compile_words(words: Sequence[str], case_sensitive: bool = False) -> Detector:
    """Whole words or phrases. Any run of white space stands for a space."""
    if not all(fold(word).replace("_", " ").strip() for word in words):
        raise ValueError("a word is empty")
    forms = set(words)
    for word in (word for word in words if not word.isascii()):
        # The two cases of a letter can look like different ASCII letters.
        forms.update(map(fold, [word] if case_sensitive else [word, word.lower(), word.upper()]))
    longest_first = sorted(forms, key=lambda form: (-len(form), form))
    regex = compile_regex("|".join(map(_word_pattern, longest_first)), case_sensitive)

    def detect(text: str) -> Iterator[Span]:
        # RE2 counts "_" as a letter, but Markdown puts it round a word for emphasis.
        for match in regex.finditer(text.replace("_", " ")):
            start, end = match.span()
            if not _inside_word(text, start) and not _inside_word(text, end):
                yield start, end

    return detect


def _word_pattern(word: str) -> str:
    pieces = word.replace("_", " ").split()
    edges = [r"\b" if c.isascii() and c.isalnum() else "" for c in (pieces[0][0], pieces[-1][-1])]
    return edges[0] + r"\s+".join(map(re2.escape, pieces)) + edges[1]


def _inside_word(text: str, offset: int) -> bool:
    return 0 < offset < len(text) and all(
        c.isalnum() and not unicodedata.name(c, "").startswith(_UNSPACED_SCRIPTS)
        for c in text[offset - 1 : offset + 1]
    )
