"""Seeing through invisible and look-alike characters, without losing the original offsets."""

import re
import unicodedata
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

import regex

Place = tuple[int, int]
Finder = Callable[[str], Iterable[Place]]

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL_BYTES = bytes(code for code in (*range(32), 127) if chr(code) not in "\t\n\r")
# The Braille blank is a symbol to Unicode, but draws nothing.
_HIDDEN = regex.compile(r"(?![\t\n\r])[\p{Cc}\p{Cf}\p{Cs}\p{Default_Ignorable_Code_Point}\u2800]")
# Marks that spell no other word: lines and rings drawn over a letter, and the vowel points and
# stretching that Hebrew and Arabic may have or leave out.
_ORNAMENT = regex.compile(
    r"[\p{Me}\u0305\u0332-\u0338\u20d0-\u20ff\u0640\u064b-\u0652\u0670]|(?=\p{Mn})\p{Hebrew}"
)
# Marks that any alphabet may use. The vowels and tones of Thai or Hindi are not among them.
_ACCENT = regex.compile(r"(?![\u3099\u309a])(?=\p{Mn})\p{Inherited}")
_MARK = regex.compile(r"\p{Mn}")
_MARKED_ASCII = regex.compile(r"\p{Mn}(?<=[!-~].)")
_LATIN_VARIANT = re.compile(r"LATIN (?:(SMALL|CAPITAL) )?LETTER (?:SMALL CAPITAL )?([A-Z])(?: |$)")
_MAX_CACHED_CHARACTERS = 50_000
# `str.translate` is slow on any text that is not all ASCII, however little of it is not.
_NOT_PLAIN = re.compile(r"[^\t\n\r -~](?:[\t\n\r -~]{0,8}+[^\t\n\r -~]++)*+")
_LOWER_CASE = bytes(range(256)).lower()
_NO_LETTERS = bytes(code for code in range(128) if not chr(code).isalnum())


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON allows and UTF-8 does not. Offsets stay the same."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def without_controls(text: str, also: bytes = b"") -> bytes:
    """As UTF-8, less ASCII's control characters. Tabs and line ends stay."""
    return text.encode().translate(None, _CONTROL_BYTES + also)


def _visible(character: str) -> str:
    return "" if _HIDDEN.match(character) else character


def _spelled(character: str) -> str:
    pieces = _ORNAMENT.sub("", unicodedata.normalize("NFKD", _visible(character)))
    return "".join(p if unicodedata.category(p)[0] in "LM" else _as_ascii(p) for p in pieces)


def _folded(character: str) -> str:
    letters = _ACCENT.sub("", _spelled(character))
    return unicodedata.normalize("NFC", "".join(map(_as_ascii, letters)))


def _unmarked(character: str) -> str:
    return _MARK.sub("", _folded(character))


def _letters(character: str) -> str:
    letters = "".join(filter(str.isalnum, _unmarked(character.lower()[0]).lower()))
    # A Chinese, Japanese or Korean character says about as much as three letters.
    is_wide = not letters.isascii() and unicodedata.east_asian_width(character) == "W"
    return letters * 3 if is_wide else letters


def _as_ascii(character: str) -> str:
    category = unicodedata.category(character)
    if character.isascii() or category.startswith("M"):
        return character
    if category in ("Pd", "Zs"):
        return "-" if category == "Pd" else " "
    if category == "Nd":
        return str(unicodedata.digit(character))
    if variant := _LATIN_VARIANT.search(unicodedata.name(character, "")):
        return variant[2] if variant[1] == "CAPITAL" else variant[2].lower()
    return _look_alike(character) or _look_alike(character.upper()).lower() or character


def _look_alike(character: str) -> str:
    from confusable_homoglyphs.confusables import confusables_data

    for entry in confusables_data.get(character, ()):
        if entry["c"].isascii():
            # Unicode files every upright stroke under "l".
            return "I" if entry["c"] == "l" and character.isupper() else str(entry["c"])
    return ""


class _Table(dict[int, str]):
    """A table for `str.translate` that fills itself."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        if len(self) > _MAX_CACHED_CHARACTERS:
            self.clear()
        converted = self._convert(chr(code))
        self[code] = converted
        return converted

    def applied(self, text: str) -> str:
        """The text with the table applied to all but its long stretches of plain ASCII."""
        return _NOT_PLAIN.sub(lambda stretch: stretch[0].translate(self), text)


_VISIBLE = _Table(_visible)
_SPELLED = _Table(_spelled)
_FOLDED = _Table(_folded)
_UNMARKED = _Table(_unmarked)
_LETTERS = _Table(_letters)


def fold(text: str) -> str:
    """The text without invisible characters or marks, and with look-alikes made ASCII."""
    return _UNMARKED.applied(text)


def letter_counts(text: str) -> Iterator[int]:
    """How many of `letters_of(text)` each character gives."""
    return (len(_LETTERS[ord(character)]) for character in text)


def letters_of(text: str) -> str:
    """The letters and digits alone, folded and in lower case. A wide one is repeated."""
    folded = text if text.isascii() else _LETTERS.applied(text)
    return folded.encode().translate(_LOWER_CASE, _NO_LETTERS).decode()


def spell(text: str) -> str:
    """The text with each accent apart from its letter, and letters kept in their own alphabet."""
    return _SPELLED.applied(text)


class TextViews:
    """A text as written, without its invisible characters, and with look-alikes made ASCII."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._views: dict[str, _Table | None] = {well_formed(text): None}
        self._ends: dict[int, array[int]] = {}
        if not text.isascii() or len(without_controls(text)) < len(text):
            self._views.setdefault(_VISIBLE.applied(text), _VISIBLE)
            folded = _FOLDED.applied(text)
            self._views.setdefault(folded, _FOLDED)
            # A Thai tone on a Latin letter is a disguise. On a Thai letter it spells a word.
            if not folded.isascii() and _MARKED_ASCII.search(folded):
                self._views.setdefault(fold(text), _UNMARKED)

    def find(self, finder: Finder) -> Iterator[Place]:
        """Run a finder on every view, and give its matches as offsets into the written text."""
        if isinstance(finder, ViewsFinder):
            yield from finder.find(self)
            return
        for view, table in self._views.items():
            for span in finder(view):
                yield span if table is None else self._written_span(span, table)

    def find_spelled(self, finder: Finder) -> Iterator[Place]:
        """Run a detector on the text as `spell` gives it, where no two words have merged."""
        for span in finder(spell(self.text)):
            yield self._written_span(span, _SPELLED)

    def _written_span(self, span: Place, table: _Table) -> Place:
        if id(table) not in self._ends:
            converted = map(table.__getitem__, map(ord, self.text))
            self._ends[id(table)] = array("q", accumulate(map(len, converted)))
        ends = self._ends[id(table)]
        start, end = span
        return bisect_right(ends, start), bisect_right(ends, end - 1) + 1


class ViewsFinder(ABC):
    """A detector that chooses for itself which views of a text to read."""

    @abstractmethod
    def find(self, views: TextViews) -> Iterator[Place]:
        """The start and end of each match, as offsets into the written text."""

    def __call__(self, text: str) -> Iterator[Place]:
        return self.find(TextViews(text))
