"""A store whose outage is no store, and never a failed check."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from guardrail.judges.formats.base import Answer
from guardrail.judges.stores.base import Store

T = TypeVar("T")
log = logging.getLogger("guardrail.judges")

_REST_SECONDS = 2


class ForgivingStore(Store):
    def __init__(self, store: Store, patience: float) -> None:
        self._store, self._patience = store, patience
        self._down_until: float | None = None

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
        if self._down_until is not None and time.monotonic() < self._down_until:
            return otherwise
        try:
            async with asyncio.timeout(self._patience):
                result = await work()
        except Exception as error:  # each store has errors of its own
            if self._down_until is None:
                log.warning(
                    "the verdict store failed (%s); going on without it", type(error).__name__
                )
            self._down_until = time.monotonic() + _REST_SECONDS
            return otherwise
        self._down_until = None
        return result
