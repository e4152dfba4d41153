"""Phone numbers: with a country code, in a layout that only phones have, or after a label."""

import re
from collections.abc import Iterator

import regex

from guardrail_policies.detectors.folding import Place
from guardrail_policies.detectors.number_context import follows_number, is_in_identifier
from guardrail_policies.detectors.patterns import compile_regex
from guardrail_policies.detectors.phone_labels import follows_invitation, follows_label

_SEPARATOR = r"(?: ?[-/] ?|[ .])"
_GAP = rf"\)?{_SEPARATOR}?\(?"
_DIGIT_RUN = compile_regex(rf"\(?\+?\(?\d(?:{_GAP}\d){{6,}}")
_DIGITS = re.compile(r"[0-9]+")

_INTERNATIONAL = re.compile(
    rf"(?:\((?=\+))?(?P<prefix>\+\(?|(?<!\d)(?:00 ?|011[ -]))(?P<number>[1-9](?:{_GAP}\d){{6,15}})"
    r"(?!\d)"
)
_NATIONAL = re.compile(
    r"(?<!\d)(?:"
    r"(?:1[ .-]?)?(?:\([2-9]\d\d\)[ -]?\d{3}[ .-]?|[2-9]\d\d[ .-]\d{3}[ .-])\d{4}"  # North America
    r"|(?:8 ?\(\d{3,4}\) ?|8[ -]\d{3}[ -]|\(\d{3}\) ?)\d{2,3}[ -]\d\d[ -]\d\d"  # Russia
    r"|\([1-9]\d\) ?(?:9 ?)?\d{4}[ -]\d{4}"  # Brazil, Mexico
    r"|1[3-9]\d[ -]\d{4}[ -]\d{4}"  # China
    r")(?!\d)"
)
_WITH_TRUNK_ZERO = re.compile(rf"(?<!\d)\(?0[1-9](?:{_GAP}\d){{8,10}}(?!\d)")
_TRUNK_LAYOUT = re.compile(
    rf"(?:\(\d{{2,5}}\) ?|\d{{2,5}}(?: ?[-/] ?| ))\d{{3,8}}(?:[ -]\d{{2,4}}){{0,3}}"
    rf"|\d{{2,4}}{_SEPARATOR}\d\d(?:[ .-]\d\d){{2,3}}"
)
_ANY_LAYOUT = re.compile(rf"\(?\d(?:{_GAP}\d){{6,11}}(?!\d)")

_DATE = re.compile(r"\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d\b|(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?\b")
_QUANTITY = re.compile(r"\d+\.\d+|\d\d?(?:[ .]\d{3})+|\d{1,3}(?:\.\d{1,3}){3}")
_PLAIN_NUMBERS = re.compile(r"[1-9]\d*(?: [1-9]\d*)+")
_DECIMALS = re.compile(r"\d+\.\d+(?: [-+]?\d+\.\d+)*")
_UNIT = regex.compile(r" ?(?:[%\p{Sc}]|(?:EUR|USD|GBP|CHF|JPY|RUB|INR|CNY|(?i:euros?|dollars))\b)")
_ANOTHER_PAIR = re.compile(r"[ .:-][0-9A-Fa-f]{2}\b")
_FEWEST_INTERNATIONAL_DIGITS = 8


def phones(text: str) -> Iterator[Place]:
    """The start and end of each phone number."""
    # Japanese is often typed with its long-vowel mark for a dash.
    text = text.replace("\u30fc", "-").replace("\u2212", "-")
    for run in _DIGIT_RUN.finditer(text):
        found = sorted([*_international(text, *run.span()), *_national(text, *run.span())])
        if not found or found[0][0] > run.start():
            found = [*_labelled(text, *run.span()), *found]
        covered = 0
        for start, end in found:
            if end > covered and _stands_alone(text, start, end):
                covered = end
                yield _without_loose_bracket(text, start, end)


def _international(text: str, low: int, high: int) -> Iterator[Place]:
    while match := _INTERNATIONAL.search(text, low, high):
        start = match.start()
        low = match.start("number")
        if _DECIMALS.fullmatch(match["number"]):
            continue
        end = _end_of_dialable(text, *match.span("number"))
        # Zeros also pad ids and fill tables, so without a plus the code must be set apart.
        if end and ("+" in match["prefix"] or _has_code_apart(text[low:end])):
            low = end
            yield start, end


def _end_of_dialable(text: str, low: int, high: int) -> int | None:
    """The last group of digits with which the number has a length that its country uses."""
    import phonenumbers  # slow to import, and most policies never need it

    groups = list(_DIGITS.finditer(text, low, high))
    digits = "".join(group[0] for group in groups)
    codes = (digits[:length] for length in (1, 2, 3))
    code = next((c for c in codes if int(c) in phonenumbers.COUNTRY_CODE_TO_REGION_CODE), None)
    while code and len(digits) >= _FEWEST_INTERNATIONAL_DIGITS:
        national = digits.removeprefix(code)
        # A leading zero is a trunk prefix in most countries, and part of the number in a few.
        for keeps_zero in {False, national.startswith("0")}:
            number = phonenumbers.PhoneNumber(int(code), int(national), None, keeps_zero)
            reason = phonenumbers.is_possible_number_with_reason(number)
            if reason == phonenumbers.ValidationResult.IS_POSSIBLE:
                return groups[-1].end()
        digits = digits.removesuffix(groups.pop()[0])
    return None


def _has_code_apart(number: str) -> bool:
    groups = _DIGITS.findall(number)
    is_byte_dump = all(len(group) <= 2 for group in groups)
    return len(groups[0]) <= 3 and not is_byte_dump and sum(map(len, groups)) >= 10


def _national(text: str, low: int, high: int) -> Iterator[Place]:
    for match in _NATIONAL.finditer(text, low, high):
        # With only spaces in it, "256 512 1024" is as likely three numbers as one.
        if not _PLAIN_NUMBERS.fullmatch(match[0]) or match[0].startswith(("1 8", "8 9")):
            yield match.span()
    for match in _WITH_TRUNK_ZERO.finditer(text, low, high):
        start, end = match.span()
        in_pairs = all(len(group) == 2 for group in _DIGITS.findall(match[0]))
        more_pairs = _ANOTHER_PAIR.match(text, end) or text[max(0, start - 3) : start - 1].isdigit()
        if in_pairs and (more_pairs or len(match[0]) != len("01 23 45 67 89")):
            continue
        if _TRUNK_LAYOUT.fullmatch(match[0]) and not _DATE.match(match[0]):
            yield start, end


def _labelled(text: str, low: int, high: int) -> Iterator[Place]:
    start = low + 1 if text.startswith("+", low) else low
    match = _ANY_LAYOUT.match(text, start, high)
    if match is None or _DATE.match(match[0]) or _QUANTITY.fullmatch(match[0]):
        return
    is_bare = match[0].strip("(").isdigit()
    if follows_label(text, low) or (not is_bare and follows_invitation(text, low)):
        yield low, match.end()


def _stands_alone(text: str, start: int, end: int) -> bool:
    if follows_number(text, start) or is_in_identifier(text, start, end):
        return False
    return _UNIT.match(text, end) is None


def _without_loose_bracket(text: str, start: int, end: int) -> Place:
    if text.startswith("(", start) and ")" not in text[start:end]:
        return start + 1, end
    return start, end
