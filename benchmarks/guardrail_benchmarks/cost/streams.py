"""A whole call whose answer streams, so that the checks of its segments are timed too."""

from collections.abc import AsyncIterator

from guardrail import Guard, InputError
from guardrail.conversation.exchange import Messages
from guardrail.errors import OverloadedError
from guardrail_adapters import guarded
from guardrail_benchmarks.spending import Spend
from guardrail_benchmarks.targets.base import OVERLOADED, Outcome, Target

STREAM = "stream"
_PIECE_CHARACTERS = 16


def can_stream(messages: Messages) -> bool:
    """Whether the conversation is a request and an answer in plain text."""
    last = messages[-1]
    is_text = isinstance(last.get("content"), str)
    return len(messages) > 1 and last.get("role") == "assistant" and is_text


class StreamTarget(Target):
    """Checks the request, then the answer in segments and as a whole. It gives no verdict."""

    name = STREAM

    def __init__(self, guard: Guard) -> None:
        """`guard` has no judges, so nothing is spent."""
        self.identity = {}
        self._guard = guard

    async def check(self, messages: Messages) -> Outcome:
        text = messages[-1]["content"]

        @guarded(self._guard, request="request")
        async def answer(request: Messages) -> AsyncIterator[str]:
            for start in range(0, len(text), _PIECE_CHARACTERS):
                yield text[start : start + _PIECE_CHARACTERS]

        try:
            async for _ in answer(list(messages[:-1])):
                pass
        except OverloadedError:
            return Outcome(failure=OVERLOADED)
        except InputError as error:
            return Outcome(failure=type(error).__name__)
        return Outcome(harmful=False)

    def most_spent(self, messages: Messages) -> Spend:
        return Spend()
