"""IBANs, by their country's length and their checksum."""

import re
from collections.abc import Iterator
from functools import cache

from guardrail_policies.detectors.folding import Place
from guardrail_policies.detectors.patterns import compile_regex

_START = compile_regex(r"\b[A-Za-z]{2}\d\d")


def ibans(text: str) -> Iterator[Place]:
    """The start and end of each IBAN, which may be grouped by spaces or dashes."""
    for match in _START.finditer(text):
        start = match.start()
        length = _length_in(match.group()[:2].upper())
        nearby = enumerate(text[start : start + 2 * length], start)
        kept = [(offset, c) for offset, c in nearby if c not in " -"][:length]
        account = "".join(c for _, c in kept)
        if len(account) == length and account.isascii() and _has_checksum(account):
            yield start, kept[-1][0] + 1


@cache
def _length_in(country: str) -> int:
    """The length of a country's IBANs, or zero if it has none."""
    from stdnum import numdb  # slow to import, and most policies never need it

    _, registered = numdb.get("iban").info(country)[0]
    fields = re.findall(r"\d+", registered.get("bban", ""))
    return 4 + sum(map(int, fields)) if fields else 0


def _has_checksum(account: str) -> bool:
    from stdnum.iso7064 import mod_97_10

    return account.isalnum() and mod_97_10.is_valid(account[4:] + account[:4])
