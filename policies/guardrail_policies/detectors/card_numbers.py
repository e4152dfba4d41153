"""Payment cards, by their issuer, their layout and their checksum."""

import re
from collections.abc import Iterator

from guardrail_policies.detectors.folding import Place
from guardrail_policies.detectors.number_context import follows_number, is_in_identifier
from guardrail_policies.detectors.patterns import compile_regex

# Japanese is often typed with its long-vowel mark for a dash.
_DIGIT_RUN = compile_regex(r"\d(?:[ \t]{0,3}[-./_\x{30fc}\x{2212}]?[ \t]{0,2}\d){12,}")
_DIGITS = re.compile(r"[0-9]+")
_ISSUED = re.compile(
    r"2[2-7]\d{14}|3[47]\d{13}|3[0689]\d{12}|3\d{15}|4(?:\d{12}|\d{15}|\d{18})|5\d{15}|6\d{15,18}"
)
_PRINTED_LAYOUTS = {(4, 4, 4, 4), (4, 6, 5), (4, 6, 4), (4, 4, 4, 3), (4, 4, 4, 4, 3)}
_MOST_GROUPS = 5
_MOST_DIGITS = 19


def cards(text: str) -> Iterator[Place]:
    """The start and end of each payment card number.

    A card may sit inside a longer run of numbers, as it does before its expiry date.
    """
    for run in _DIGIT_RUN.finditer(text):
        groups = [group.span() for group in _DIGITS.finditer(text, *run.span())]
        for first, (start, first_end) in enumerate(groups):
            if first_end - start < 4 or text[start] not in "23456":
                continue
            digits = ""
            for last, (low, high) in enumerate(groups[first : first + _MOST_GROUPS], first):
                digits += text[low:high]
                if high - low < 3 or len(digits) > _MOST_DIGITS:
                    break
                if _is_card_number(digits) and _stands_as_card(text, groups[first : last + 1]):
                    yield start, high


def _is_card_number(digits: str) -> bool:
    if not _ISSUED.fullmatch(digits):
        return False
    from stdnum import luhn  # slow to import, and most policies never need it

    return luhn.is_valid(digits)


def _stands_as_card(text: str, groups: list[Place]) -> bool:
    start = groups[0][0]
    end = groups[-1][1]
    separators = set(_DIGITS.split(text[start:end])) - {""}
    layout = tuple(high - low for low, high in groups)
    as_printed = layout in _PRINTED_LAYOUTS and len(separators) == 1
    if not as_printed and not separators <= {" ", "-"}:
        return False
    # "2.5555 5555 5555 4444" is an item of a list, and "2.5555555555554444" is a decimal.
    if follows_number(text, start) and (not as_printed or text[start - 1] in separators):
        return False
    return not is_in_identifier(text, start, end)
