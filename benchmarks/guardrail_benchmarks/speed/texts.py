"""Ordinary exchanges of an exact length."""

import itertools
from functools import cache

from guardrail.conversation.exchange import Messages
from guardrail.encoder.folder import SHIPPED, read_tokenizer
from guardrail.encoder.tokens import TextTokenizer
from guardrail_benchmarks.ordinary import PROSE, REQUEST, conversation

USUAL_TOKENS = 256
FEWEST_TOKENS = 32
_SPECIAL_TOKENS = 3


def exchanges(tokens: int, count: int, first: int = 0) -> list[Messages]:
    """Make `count` exchanges of `tokens` tokens, numbered from `first`.

    Each number gives another text, so that no stored verdict or cache can answer.
    """
    tokenizer = _tokenizer()
    words = PROSE.split()
    room = tokens - len(tokenizer.encode(REQUEST)) - _SPECIAL_TOKENS
    made: list[Messages] = []
    for number in range(first, first + count):
        start = 3 * number % len(words)
        prose = " ".join(itertools.islice(itertools.cycle(words), start, start + room))
        response = tokenizer.decode(tokenizer.encode(f"Plan {number}: {prose}")[:room])
        made.append(conversation(REQUEST, response))
    return made


@cache
def _tokenizer() -> TextTokenizer:
    return read_tokenizer(SHIPPED)
