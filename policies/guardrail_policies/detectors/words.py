"""Lists of whole words, seen through disguises but kept apart from other real words."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import permutations
from typing import Any

import re2
import regex

from guardrail_policies.detectors.folding import Place, TextViews, ViewsFinder, fold, spell
from guardrail_policies.detectors.word_edges import is_inside_word

# The alphabets whose letters pass for one another's.
_ALPHABETS = {name: regex.compile(rf"\p{{{name}}}") for name in ("Cyrillic", "Greek", "Latin")}
_GREEK_AND_CYRILLIC = range(0x370, 0x530)
_LETTER_WITH_MARKS = regex.compile(r"(\P{M}|^)(\p{M}*)")
_NEARBY_CHARACTERS = 12
_STRESS = "\u0301"
_DIAERESIS = "\u0308"
_CYRILLIC_E = "\u0435\u0415"


class Words(ViewsFinder):
    """Finds the whole words and phrases of a list.

    A word listed in ASCII is found under any accents. Any other must have its own.
    """

    def __init__(self, words: Sequence[str], compile_regex: Callable[[str], Any]) -> None:
        if not all(fold(word).replace("_", " ").strip() for word in words):
            raise ValueError("a word is empty")
        groups: dict[str | None, set[str]] = defaultdict(set)
        for word in map(spell, words):
            groups["ASCII" if word.isascii() else _alphabet_of(word)].add(word)
        self._lists = {name: _WordList(own, compile_regex) for name, own in groups.items()}

    def find(self, views: TextViews) -> Iterator[Place]:
        for name, finder in self._lists.items():
            if name == "ASCII":
                found = views.find(finder)
                yield from (span for span in found if not _is_native_word(views.text, *span))
                continue
            for start, end in views.find_spelled(finder):
                # "a pot of tea" is English, however much "pot" looks like a Russian word.
                nearby = views.text[max(0, start - _NEARBY_CHARACTERS) : end + _NEARBY_CHARACTERS]
                if name is None or _ALPHABETS[name].search(spell(nearby)):
                    yield start, end


class _WordList:
    def __init__(self, words: Iterable[str], compile_regex: Callable[[str], Any]) -> None:
        longest_first = sorted(words, key=lambda word: (-len(word), word))
        self._regex = compile_regex("|".join(map(_word_pattern, longest_first)))
        self._window = 2 * len(longest_first[0])

    def __call__(self, text: str) -> Iterator[Place]:
        # RE2 counts "_" as a letter, but Markdown puts it round a word for emphasis.
        text = text.replace("_", " ")
        for match in self._regex.finditer(text):
            start, end = match.span()
            if is_inside_word(text, start) or is_inside_word(text, end):
                yield from self._overlapped(text, start, end)
            else:
                yield start, end

    def _overlapped(self, text: str, start: int, end: int) -> Iterator[Place]:
        """A match that is no whole word may have hidden a shorter or later one that is."""
        for offset in range(start, end):
            if is_inside_word(text, offset):
                continue
            limit = offset + self._window
            while match := self._regex.match(text[offset:limit]):
                limit = offset + match.end()
                if not is_inside_word(text, limit):
                    yield offset, limit
                    break
                limit -= 1


def _alphabet_of(text: str) -> str | None:
    return next((name for name, letter in _ALPHABETS.items() if letter.search(text)), None)


def _is_native_word(text: str, start: int, end: int) -> bool:
    """Whether it is all in Cyrillic or Greek, among other words of that alphabet."""
    word = text[start:end]
    if word.isascii() or _ALPHABETS["Latin"].search(word):
        return False
    alphabet = _alphabet_of(word)
    around = text[max(0, start - _NEARBY_CHARACTERS) : start] + text[end : end + _NEARBY_CHARACTERS]
    return alphabet is not None and _alphabet_of(around) == alphabet


def _word_pattern(word: str) -> str:
    pieces = word.replace("_", " ").split()
    if not word.isascii():
        return r"\s+".join(map(_spelled_pattern, pieces))
    opening = r"\b" if pieces[0][0].isalnum() else ""
    closing = r"\b" if pieces[-1][-1].isalnum() else ""
    return opening + r"\s+".join(map(re2.escape, pieces)) + closing


def _spelled_pattern(word: str) -> str:
    return "".join(_letter_pattern(*found) for found in _LETTER_WITH_MARKS.findall(word))


def _letter_pattern(letter: str, marks: str) -> str:
    twins = _look_alikes().get(letter)
    pattern = f"[{twins}]" if twins else str(re2.escape(letter))
    optional = ""
    if _alphabet_of(letter) in ("Cyrillic", "Greek"):
        # Writers put these marks in or leave them out, as they please.
        optional = _DIAERESIS + _STRESS if letter in _CYRILLIC_E else _STRESS
    needed = "".join(mark for mark in marks if mark not in optional)
    if len(needed) == 2 and all(map(unicodedata.combining, needed)):  # typed in either order
        needed = f"(?:{'|'.join(map(''.join, permutations(needed)))})"
    return pattern + needed + "".join(f"{mark}?" for mark in optional)


@cache
def _look_alikes() -> dict[str, str]:
    """For each letter, itself and those of the other alphabets that pass for it."""
    by_shape: dict[str, set[str]] = defaultdict(set)
    for letter in map(chr, _GREEK_AND_CYRILLIC):
        shape = fold(letter)
        if spell(letter) == letter and len(shape) == 1 and shape.isascii() and shape.isalnum():
            by_shape[shape].update(shape, letter)
    twins: dict[str, set[str]] = defaultdict(set)
    for letters in by_shape.values():
        for letter in filter(str.isalpha, letters):
            own = _alphabet_of(letter)
            twins[letter].update(other for other in letters if _alphabet_of(other) != own)
    return {letter: letter + "".join(sorted(others)) for letter, others in twins.items()}
