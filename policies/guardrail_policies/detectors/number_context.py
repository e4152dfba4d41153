"""Telling a number that stands by itself from a piece of something longer."""

import re

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_UUID_LENGTH = 36
_RUN = re.compile(r"[0-9A-Za-z]*")
_HEXADECIMAL = re.compile(r"(?:0x)?[0-9a-f]{3,}", re.IGNORECASE)
_LONGER_THAN_A_LABEL = 16


def follows_number(text: str, start: int) -> bool:
    """True for the tail of a decimal, a sum or a longer code."""
    before = text[max(0, start - 2) : start]
    return before[-1:].isdigit() or (before[:1].isdigit() and before[1:] in (".", "-"))


def is_in_identifier(text: str, start: int, end: int) -> bool:
    """True for digits of a UUID, a hash or a token, but not for those of "card4111..."."""
    nearby = _UUID.finditer(text, max(0, start - _UUID_LENGTH), end + _UUID_LENGTH)
    if any(uuid.start() < end and start < uuid.end() for uuid in nearby):
        return True
    before = _opening_run(text[max(0, start - _LONGER_THAN_A_LABEL) : start][::-1])[::-1]
    touching = before + _opening_run(text[end : end + _LONGER_THAN_A_LABEL])
    if _HEXADECIMAL.fullmatch(touching) and not touching.isalpha():
        return True
    return len(touching) >= _LONGER_THAN_A_LABEL and not touching.isalpha()


def _opening_run(text: str) -> str:
    run = _RUN.match(text)
    return run[0] if run else ""
