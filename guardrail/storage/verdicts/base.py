"""Verdicts kept for reuse, so that resubmitting cannot resample a judge."""

import json
from abc import ABC, abstractmethod

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from guardrail.storage.verdicts.answer import Answer
from guardrail_policies.evidence import Verdict

FORMAT_VERSION = 1

_ROW = TypeAdapter(tuple[Verdict, tuple[str, ...], FiniteFloat | None])


class Store(ABC):
    """Bounded, with expiry. Keys are digests and values are verdicts, so it holds no text."""

    @abstractmethod
    async def get(self, key: str) -> Answer | None: ...

    @abstractmethod
    async def put(self, key: str, answer: Answer) -> Answer:
        """The first verdict for a key stands, and is the one returned."""

    async def claim(self, key: str, holder: str, seconds: float) -> bool:
        """False while another process is asking the judge about this key."""
        return True

    async def release(self, key: str, holder: str) -> None:  # noqa: B027 (one process needs none)
        pass

    async def aclose(self) -> None:  # noqa: B027
        pass


def encode(answer: Answer) -> str:
    return json.dumps([answer.verdict, answer.categories, answer.probability])


def decode(stored: str | bytes) -> Answer | None:
    """None for a garbled row, which is as good as absent and gives way to the next verdict."""
    try:
        verdict, categories, probability = _ROW.validate_json(stored)
    except ValidationError:
        return None
    return Answer(verdict, categories, probability)
