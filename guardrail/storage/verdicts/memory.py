"""Verdicts in this process."""

import time
from collections import OrderedDict

from guardrail.config.store import StoreConfig
from guardrail.storage.verdicts.answer import Answer
from guardrail.storage.verdicts.base import Store


class MemoryStore(Store):
    """Keeps verdicts in memory. When it is full, the oldest is dropped."""

    def __init__(self, config: StoreConfig) -> None:
        self._config = config
        self._answers: OrderedDict[str, tuple[float, Answer]] = OrderedDict()

    async def get(self, key: str) -> Answer | None:
        expiry, answer = self._answers.get(key, (0.0, None))
        return answer if expiry > time.monotonic() else None

    async def put(self, key: str, answer: Answer) -> Answer:
        if standing := await self.get(key):
            return standing
        self._answers[key] = (time.monotonic() + self._config.seconds, answer)
        self._answers.move_to_end(key)
        if len(self._answers) > self._config.size:
            self._answers.popitem(last=False)
        return answer
