"""What a judge's backend is: one method from chat messages to a reply."""

from dataclasses import dataclass
from typing import Protocol

from guardrail.judges.formats import ChatMessages


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    finished: bool
    """False when the model was cut off, so that its text may mean the opposite of its verdict."""
    input_tokens: int = 0
    output_tokens: int = 0


class JudgeError(Exception):
    """No verdict. The message is a short code, and never holds what the judge wrote."""


class TransportError(JudgeError):
    """The model gave no answer at all, so asking again is not resampling."""


class Backend(Protocol):
    async def complete(self, messages: ChatMessages) -> Reply: ...

    async def aclose(self) -> None: ...
