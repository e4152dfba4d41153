"""Domains that are written with no scheme, told apart from file names and code."""

import re
from collections.abc import Iterator

import regex

from guardrail_policies.detectors.folding import Place
from guardrail_policies.detectors.hosts import public_endings
from guardrail_policies.detectors.word_edges import UNSPACED

_ENDING = re.compile(
    r"\.(xn--[a-z0-9-]++|[A-Za-z\u0430-\u044f]{2,24}+)(?![A-Za-z0-9]|[_.-]+[A-Za-z0-9])"
)
_LABEL = rf"[[\p{{L}}\p{{M}}\p{{N}}\-]--[{UNSPACED}]]+"
_NAME_BEFORE = regex.compile(rf"(?r)(?:{_LABEL}\.)*{_LABEL}", regex.V1)
_LONGEST_NAME = 253
# An address, a path, a variable or a longer name goes on from these.
_JOINED_BEFORE = regex.compile(r"(?r)[@$\\]|[\w)\]][._]|(?<!/)/")
_IMPORT_BEFORE = regex.compile(r"(?r)\b(?:import|package|using|namespace) ")
_CODE_AFTER = re.compile(r"[(\[@]| ?[-+*/]?=| import ")
_PATH_AFTER = re.compile(r"(?::\d{1,5})?(?:/[^\s/*]|\?\w+=)")
_DIVISION_AFTER = re.compile(r"/(?:[\d.]+\b(?!/)|\(|\w+[.(])")
_FIRST_LABELS_OF_CODE = {"cls", "java", "javax", "scipy", "self", "system", "this"}
# Without a path or "www.", only these and the countries' endings make a name a link.
_USUAL_ENDINGS = {"biz", "com", "edu", "gov", "net", "org", "xyz"}
# Countries whose endings are more often those of files, or the names of fields.
_ENDINGS_OF_CODE = {
    "ac", "ad", "al", "am", "ar", "as", "at", "ax", "bb", "bg", "bz", "cc", "cd", "cf", "cl", "cm",
    "cr", "cu", "cv", "cx", "cy", "do", "ec", "fm", "gd", "gl", "gp", "gs", "id", "im", "in", "is",
    "la", "lb", "lr", "ls", "lt", "md", "mk", "ml", "mm", "mo", "mp", "ms", "mu", "mv", "na", "nc",
    "ne", "pf", "pl", "pm", "pr", "ps", "py", "re", "rs", "sb", "sc", "sd", "sh", "sl", "so", "sr",
    "ss", "st", "sv", "sx", "sy", "tf", "to", "tt", "va", "vc", "ws",
}  # fmt: skip


def bare_domains(text: str) -> Iterator[Place]:
    """The start and end of each name that a reader would take for a site."""
    endings = public_endings()
    for ending in _ENDING.finditer(text):
        if ending[1].lower() not in endings:
            continue
        dot, end = ending.span()
        name = _NAME_BEFORE.match(text, max(0, dot - _LONGEST_NAME), dot)
        if name and _is_site(text, name.start(), end, ending[1]):
            yield name.start(), end


def _is_site(text: str, start: int, end: int, ending: str) -> bool:
    if _JOINED_BEFORE.match(text, 0, start):
        return False
    first_label = text[start:end].partition(".")[0].lower()
    if first_label == "www" or ending.lower() == "com":
        return not text.startswith("@", end)
    if first_label in _FIRST_LABELS_OF_CODE or _CODE_AFTER.match(text, end):
        return False
    # "ASP.NET" is a product, and "System.Net" a namespace.
    if ending == "NET" or ending.istitle() or _IMPORT_BEFORE.match(text, 0, start):
        return False
    ending = ending.lower()
    is_country = len(ending) == 2 and ending not in _ENDINGS_OF_CODE
    if is_country or ending in _USUAL_ENDINGS:
        return True
    return bool(_PATH_AFTER.match(text, end)) and not _DIVISION_AFTER.match(text, end)
