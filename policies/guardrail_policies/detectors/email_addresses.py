"""E-mail addresses in any script, and not the other things that are written with an @."""

import re
from collections.abc import Iterator
from functools import cache

import regex

from guardrail_policies.detectors.folding import Place
from guardrail_policies.detectors.hosts import public_endings
from guardrail_policies.detectors.word_edges import UNSPACED

# Where a script has no spaces, an address ends where the script changes.
_SPACED = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
_UNSPACED = rf"[[\p{{L}}\p{{M}}]&&[{UNSPACED}]]"
_LABEL = r"[\p{L}\p{M}\p{N}-]{1,63}+"
_DOMAIN = regex.compile(rf"@((?:{_LABEL}\.){{1,16}}{_LABEL})")
_NAME_BEFORE = regex.compile(
    rf"(?r){_SPACED}(?:[{_SPACED}._+'\-]|%(?![0-9A-Fa-f]{{2}}))*|{_UNSPACED}[{_UNSPACED}._\-]*",
    regex.V1,
)
_UNSPACED_LETTER = regex.compile(_UNSPACED, regex.V1)
_SPACED_ENDING = regex.compile(rf"(?:xn--[a-z0-9\-]+|[{_SPACED}--\p{{N}}]*)", regex.V1)

_PRIVATE_ENDINGS = {
    "corp", "example", "home", "internal", "intranet", "invalid", "lan", "local", "localdomain",
    "localhost", "onion", "private", "test",
}  # fmt: skip
_FILE_OR_UNIT_ENDINGS = {
    "gif", "jpeg", "jpg", "png", "svg", "webp", "mount", "service", "slice", "socket", "target",
    "timer",
}  # fmt: skip
# In Python, @ multiplies matrices.
_EXPRESSION = re.compile(r"(?:self|cls|np|torch)\.|[\w.]+\.(?:to|dot|int|map)\(")
_REMOTE_PATH = re.compile(r":(?:[/~]|[\w.-]{1,100}(?:/|\.git\b))")
_LOGIN_BEFORE = regex.compile(
    r"(?r)\b(?:ssh|sftp|mosh|ssh-copy-id)(?: +-\w+(?: +[^\s-]\S*)?){0,8} +|://(?:[^\s/]*:)?"
)
_LONGEST_COMMAND = 200


def emails(text: str) -> Iterator[Place]:
    """The start and end of each e-mail address."""
    if "@" not in text:
        return
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        name = _NAME_BEFORE.match(text, 0, at)
        length = _registered_length(domain[1])
        if name and length and not _is_code(text, name.start(), at, at + 1 + length):
            yield name.start(), at + 1 + length


def _registered_length(domain: str) -> int:
    """How much of it is a domain, as the next sentence may follow without a space. Or zero."""
    labels = domain.split(".")
    if labels[-1].lower() in _FILE_OR_UNIT_ENDINGS:  # logo@2x.png, getty@tty1.service
        return 0
    while len(labels) > 1:
        last = labels.pop()
        if ending := _ending_in(last):
            return len(".".join(labels)) + 1 + len(ending)
    return 0


def _ending_in(label: str) -> str:
    if _UNSPACED_LETTER.match(label):
        openings = [label[:length] for length in range(len(label), 1, -1)]
    else:
        openings = _SPACED_ENDING.findall(label)[:1]
    return next((opening for opening in openings if opening.lower() in _endings()), "")


@cache
def _endings() -> frozenset[str]:
    return public_endings() | _PRIVATE_ENDINGS


def _is_code(text: str, start: int, at: int, end: int) -> bool:
    if text[start:at] == "git" or _EXPRESSION.match(text, at + 1) or _REMOTE_PATH.match(text, end):
        return True
    # In "smtp://ada@example.com:password@host" the login is itself an address.
    is_login_name = text.startswith((":", "@"), end) and not text[end + 1 : end + 2].isdigit()
    earliest = max(0, start - _LONGEST_COMMAND)
    return not is_login_name and _LOGIN_BEFORE.match(text, earliest, start) is not None
