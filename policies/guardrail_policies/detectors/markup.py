"""Markdown, HTML and percent-encoding, read as a reader will see them."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from html.entities import html5

Replacement = tuple[int, int, str]
"""Where some markup starts and ends, and what is shown in its place."""
Decoder = Callable[[str], Iterable[Replacement]]

EMPHASIS_MARKS = "*_`~"

_INLINE_TAGS = "b|i|u|s|em|strong|span|code|mark|small|sub|sup|del|ins|wbr"
_TAIL_BYTE = "%[89ABab][0-9A-Fa-f]"
# Each branch starts with a plain character, which lets `re` skip the text between them quickly.
_CHARACTER_ESCAPE = re.compile(
    r"\\[!-/:-@\[-`{-~]"
    r"|&(?:#[0-9]{1,32};?|#[Xx][0-9A-Fa-f]{1,32};?|[A-Za-z][A-Za-z0-9]{1,31};)"
)
_ESCAPES = (
    rf"{_CHARACTER_ESCAPE.pattern}|%(?:[0-7][0-9A-Fa-f]|[CDcd][0-9A-Fa-f]{_TAIL_BYTE}"
    rf"|[Ee][0-9A-Fa-f](?:{_TAIL_BYTE}){{2}}|[Ff][0-4](?:{_TAIL_BYTE}){{3}})"
    rf"|<(?:/?(?i:{_INLINE_TAGS})/?|!----)>"
    r"|\x1b\[[0-9;]{0,32}m"  # a terminal's colours
)
_ESCAPE = re.compile(_ESCAPES)
_MARKUP = re.compile(rf"{_ESCAPES}|\*\**|__*|``*|~~+")
_UNFINISHED = re.compile(r"(?:&#?\w{0,33}|(?:%\w{0,2}){1,4}|\\\w{0,5}|</?[\w!-]{0,6}/?)\Z")
_LONGEST_UNFINISHED = 35


def replacements(text: str) -> Iterator[Replacement]:
    """Each escape, inline tag and emphasis mark in the text, with what is shown in its place.

    Emphasis need not be closed, since in a stream its other half may be yet to come.
    """
    for match in _MARKUP.finditer(text):
        start, end = match.span()
        if text[start] in EMPHASIS_MARKS:
            if _is_emphasis(text, start, end):
                yield start, end, ""
        elif (shown := _shown(match)) != match[0]:
            yield start, end, shown


def character_escapes(text: str) -> Iterator[Replacement]:
    """Each of Markdown's backslash escapes and HTML's entities, with the character that it is."""
    if "\\" in text or "&" in text:
        for match in _CHARACTER_ESCAPE.finditer(text):
            if (shown := _shown(match)) != match[0]:
                yield match.start(), match.end(), shown


def unescaped(text: str) -> str:
    """The text with its escapes decoded, and its emphasis left in."""
    if any(opening in text for opening in "\\&%<\x1b"):
        return _ESCAPE.sub(_shown, text)
    return text


def without_unfinished(text: str) -> str:
    """The text without any markup at its end that a stream may not have finished."""
    unfinished = _UNFINISHED.search(text, max(0, len(text) - _LONGEST_UNFINISHED))
    finished = text[: unfinished.start()] if unfinished else text
    return finished.rstrip(EMPHASIS_MARKS)


def _is_emphasis(text: str, start: int, end: int) -> bool:
    before = text[start - 1 : start]
    after = text[end : end + 1]
    if text[start] == "_" and before.isalnum() and after.isalnum():  # snake_case
        return False
    return bool(before.strip() or after.strip())  # not a bullet, nor the sign in "2 * 3"


def _shown(escape: re.Match[str]) -> str:
    written = escape[0]
    if written[0] == "\\":
        return written[1]
    if written[0] == "&":
        return html.unescape(written) if written[1] == "#" else html5.get(written[1:], written)
    if written[0] == "%":
        return bytes.fromhex(written.replace("%", "")).decode(errors="replace")
    return ""
