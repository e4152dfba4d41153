"""Going on without the verdict store while it is down."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from guardrail.storage.outage import Outage
from guardrail.storage.verdicts.answer import Answer
from guardrail.storage.verdicts.base import Store

T = TypeVar("T")


class BestEffortStore(Store):
    """Wraps a verdict store. If it is down or slower than `patience`, checks go on without it."""

    def __init__(self, store: Store, patience: float) -> None:
        self._store = store
        self._patience = patience
        self._outage = Outage("verdicts")

    async def get(self, key: str) -> Answer | None:
        return await self._attempt(lambda: self._store.get(key), None)

    async def put(self, key: str, answer: Answer) -> Answer:
        return await self._attempt(lambda: self._store.put(key, answer), answer)

    async def claim(self, key: str, holder: str, seconds: float) -> bool:
        return await self._attempt(lambda: self._store.claim(key, holder, seconds), True)

    async def release(self, key: str, holder: str) -> None:
        await self._attempt(lambda: self._store.release(key, holder), None)

    async def aclose(self) -> None:
        with contextlib.suppress(Exception):
            await self._store.aclose()

    async def _attempt(self, work: Callable[[], Awaitable[T]], otherwise: T) -> T:
        if not self._outage.is_resting:
            with self._outage:
                async with asyncio.timeout(self._patience):
                    return await work()
        return otherwise
