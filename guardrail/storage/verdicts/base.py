"""Verdicts kept for reuse, so that resubmitting cannot resample a judge."""

import json
from abc import ABC, abstractmethod

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from guardrail.storage.verdicts.answer import Answer
from guardrail_policies.evidence import Verdict

FORMAT_VERSION = 1

_ROW = TypeAdapter(tuple[Verdict, tuple[str, ...], FiniteFloat | None])


class Store(ABC):
    """Keeps a bounded number of verdicts until they expire.

    Keys are digests and values are verdicts, so it holds no text.
    """

    @abstractmethod
    async def get(self, key: str) -> Answer | None:
        """The verdict stored for the key, or None."""

    @abstractmethod
    async def put(self, key: str, answer: Answer) -> Answer:
        """Store a verdict unless the key has one, and return the one that stands."""

    async def claim(self, key: str, holder: str, seconds: float) -> bool:
        """Reserve the key for `seconds`. False while another process asks the judge about it."""
        return True

    async def release(self, key: str, holder: str) -> None:  # noqa: B027 (one process needs none)
        """Give up the claim on the key, if `holder` still has it."""

    async def aclose(self) -> None:  # noqa: B027
        """Release any connection."""


def encode(answer: Answer) -> str:
    """The answer as the JSON that a shared store holds."""
    return json.dumps([answer.verdict, answer.categories, answer.probability])


def decode(stored: str | bytes) -> Answer | None:
    """Read a stored answer. A garbled one gives None, so that the next verdict replaces it."""
    try:
        verdict, categories, probability = _ROW.validate_json(stored)
    except ValidationError:
        return None
    return Answer(verdict, categories, probability)
