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
# An IP address counts if it has a path. "/24" is the size of a network.
_ADDRESS_ENDING = re.compile(r"\.\d{1,3}(?=(?::\d{1,5})?/(?!\d{1,2}\b)[\w?])")
_ADDRESS_BEFORE = regex.compile(r"(?r)(?<![\w.@])\d{1,3}(?:\.\d{1,3}){3}")
# An address, a path, a variable or a longer name goes on from these.
_JOINED_BEFORE = regex.compile(r"(?r)[@$\\]|[\w)\]][._]|(?<!/)/")
_IMPORT_BEFORE = regex.compile(r"(?r)\b(?:import|package|using|namespace) ")
_CODE_AFTER = re.compile(r"[(\[@]| ?[-+*/]?=| import ")
_PATH_AFTER = re.compile(r"(?::\d{1,5})?(?:/[^\s/*]|\?\w+=)")
_DIVISION_AFTER = re.compile(r"/(?:[\d.]+\b(?!/)|\(|\w+(?:\(|\.\w))")
_FIRST_LABELS_OF_CODE = {"cls", "java", "javax", "scipy", "self", "system", "this"}
# Without a path or "www.", only these and the countries' endings make a name a link.
_USUAL_ENDINGS = {"biz", "com", "edu", "gov", "net", "org", "xyz"}
# Countries whose endings are more often those of files, or the names of fields.
_ENDINGS_OF_CODE = {
    "ac", "ad", "al", "am", "ar", "as", "at", "ax", "bb", "bg", "bz", "cc", "cd", "cf", "ci", "cl",
    "cm", "cr", "cu", "cv", "cx", "cy", "do", "ec", "fm", "gd", "gl", "gn", "gp", "gs", "id", "im",
    "in", "is", "la", "lb", "lr", "ls", "lt", "md", "mk", "ml", "mm", "mo", "mp", "ms", "mu", "mv",
    "na", "nc", "ne", "pf", "pk", "pl", "pm", "pr", "ps", "pt", "py", "re", "rs", "sb", "sc", "sd",
    "sh", "sl", "so", "sr", "ss", "st", "sv", "sx", "sy", "tf", "to", "tt", "tz", "va", "vc", "ws",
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
    for ending in _ADDRESS_ENDING.finditer(text):
        if address := _ADDRESS_BEFORE.match(text, 0, ending.end()):
            yield address.span()


def _is_site(text: str, start: int, end: int, ending: str) -> bool:
    if _JOINED_BEFORE.match(text, 0, start):
        return False
    first_label = text[start:end].partition(".")[0].lower()
    if first_label == "www" or ending.lower() == "com":
        return not text.startswith("@", end)
    if first_label in _FIRST_LABELS_OF_CODE or _CODE_AFTER.match(text, end):
        return False
    if ending == "NET" or _IMPORT_BEFORE.match(text, 0, start):  # "ASP.NET" is a product
        return False
    is_country = len(ending) == 2 and ending.lower() not in _ENDINGS_OF_CODE
    # In "It ends.It starts" and "System.Net", a capital begins another word.
    if (is_country or ending.lower() in _USUAL_ENDINGS) and not ending.istitle():
        return True
    return bool(_PATH_AFTER.match(text, end)) and not _DIVISION_AFTER.match(text, end)
