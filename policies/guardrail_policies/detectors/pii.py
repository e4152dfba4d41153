"""E-mail addresses, phone numbers, payment cards and IBANs."""

import re
from collections.abc import Iterator

from guardrail_policies.detectors.folding import Detector, Span
from guardrail_policies.detectors.patterns import compile_regex

_EMAIL = compile_regex(r"[A-Za-z0-9][A-Za-z0-9._%+'-]*@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}")
_FILE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")
_PHONE = compile_regex(
    r"\+[1-9](?:[ .-]?\(?\d\)?){7,14}"  # international
    r"|(?:\b1[ .-]?)?(?:\([2-9]\d\d\) ?|\b[2-9]\d\d[ .-])\d{3}[ .-]\d{4}\b"  # North American
    r"|(?:\(0[1-9]\d{0,3}\) ?|\b0[1-9]\d{1,3}[ /-])\d{3,8}(?:[ -]\d{3,4})?\b"  # trunk prefix 0
    r"|\b0[1-9](?:[ .]\d\d){4}\b"  # in pairs
)
_DECIMAL = re.compile(r"\+\d+\.\d+")
_DIGIT_RUN = compile_regex(r"\d(?:[ -]?\d){12,}")
_ISSUED = re.compile(r"2[2-7]\d{14}|3\d{13,15}|4(?:\d{12}|\d{15}|\d{18})|5\d{15}|6\d{15,18}")
_DIGITS = re.compile(r"\d+")
_IBAN_START = compile_regex(r"\b[A-Za-z]{2}\d\d")
_IBAN_COUNTRIES = {
    15: "NO", 16: "BE", 18: "DK FI FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "LY PT ST", 26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM", 28: "AL AZ BY CY DO GT HU LB NI PL SV", 29: "BR EG PS QA UA",
    30: "JO KW MU", 31: "MT SC", 32: "LC", 33: "RU",
}  # fmt: skip
_IBAN_LENGTHS = {code: n for n, codes in _IBAN_COUNTRIES.items() for code in codes.split()}


def emails(text: str) -> Iterator[Span]:
    if "@" in text:
        for match in _EMAIL.finditer(text):
            if not match.group().lower().endswith(_FILE_ENDINGS):  # logo@2x.png
                yield match.span()


def phones(text: str) -> Iterator[Span]:
    for match in _PHONE.finditer(text):
        start, end = match.span()
        number = match.group()
        if number.endswith(")"):
            end -= 1
        enough = sum(map(str.isdigit, number)) >= (8 if number[0] == "+" else 10)
        if enough and not _DECIMAL.fullmatch(number) and not _follows_number(text, start):
            yield start, end


def cards(text: str) -> Iterator[Span]:
    """A card may sit inside a longer run of numbers, as it does before its expiry date."""
    for run in _DIGIT_RUN.finditer(text):
        if _follows_number(text, run.start()):
            continue
        groups = [group.span() for group in _DIGITS.finditer(text, *run.span())]
        for first, (start, first_end) in enumerate(groups):
            if first_end - start < 4 or text[start] not in "23456":
                continue
            digits = ""
            for low, high in groups[first : first + 5]:
                digits += text[low:high]
                if high - low < 3 or len(digits) > 19:
                    break
                if _ISSUED.fullmatch(digits) and _passes_luhn(digits):
                    yield start, high


def ibans(text: str) -> Iterator[Span]:
    for match in _IBAN_START.finditer(text):
        start = match.start()
        length = _IBAN_LENGTHS.get(match.group()[:2].upper(), 0)
        nearby = enumerate(text[start : start + 2 * length], start)
        kept = [(offset, c) for offset, c in nearby if c not in " -"][:length]
        account = "".join(c for _, c in kept)
        if len(account) == length and account.isascii() and account.isalnum():
            number = "".join(str(int(c, 36)) for c in account[4:] + account[:4])
            if int(number) % 97 == 1:
                yield start, kept[-1][0] + 1


def _follows_number(text: str, start: int) -> bool:
    """True for the tail of a decimal, a sum or a longer code."""
    before = text[max(0, start - 2) : start]
    return before[-1:].isdigit() or (before[:1].isdigit() and before[1:] in (".", "-"))


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


DETECTORS: dict[str, Detector] = {"email": emails, "phone": phones, "card": cards, "iban": ibans}
