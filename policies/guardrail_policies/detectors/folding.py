"""Seeing through invisible and look-alike characters, without losing the original offsets."""

import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

Span = tuple[int, int]
Detector = Callable[[str], Iterable[Span]]

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\x7f]")
_LATIN_VARIANT = re.compile(r"LATIN (?:(SMALL|CAPITAL) )?LETTER (?:SMALL CAPITAL )?([A-Z])(?: |$)")
# These are letters or symbols to Unicode, but draw nothing.
_BLANK = frozenset("\u115f\u1160\u2800\u3164\uffa0\u034f")
_MAX_CACHED_CHARACTERS = 50_000


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON allows and UTF-8 does not. Offsets stay the same."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _visible(character: str) -> str:
    hidden = (
        unicodedata.category(character) in ("Cf", "Cs")
        or character in _BLANK
        or _CONTROL.match(character)
        or "VARIATION SELECTOR" in unicodedata.name(character, "")
    )
    return "" if hidden else character


def _folded(character: str) -> str:
    if character.isascii() or not _visible(character):
        return _visible(character)
    pieces = unicodedata.normalize("NFKD", character)
    return "".join(_as_ascii(p) for p in pieces if unicodedata.category(p) not in ("Mn", "Me"))


def _as_ascii(character: str) -> str:
    category = unicodedata.category(character)
    if character.isascii():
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
        self[code] = converted = self._convert(chr(code))
        return converted


_VISIBLE, _FOLDED = _Table(_visible), _Table(_folded)


def fold(text: str) -> str:
    return text.translate(_FOLDED)


class TextViews:
    """A text as written, without its invisible characters, and with look-alikes made ASCII."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._views: dict[str, _Table | None] = {well_formed(text): None}
        self._ends: dict[str, array[int]] = {}
        if not text.isascii() or _CONTROL.search(text):
            for table in (_VISIBLE, _FOLDED):
                self._views.setdefault(text.translate(table), table)

    def find(self, detector: Detector) -> Iterator[Span]:
        for view, table in self._views.items():
            for start, end in detector(view):
                if table is None:
                    yield start, end
                    continue
                if view not in self._ends:
                    self._ends[view] = array(
                        "q", accumulate(len(table[ord(c)]) for c in self._text)
                    )
                ends = self._ends[view]
                yield bisect_right(ends, start), bisect_right(ends, end - 1) + 1
