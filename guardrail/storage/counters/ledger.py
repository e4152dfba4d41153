"""Counting against the shared store, and in this process alone while the store is down."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from guardrail._runtime.extras import needs_extra
from guardrail._runtime.forks import Owner
from guardrail._runtime.steps import finished
from guardrail.config.store import StoreConfig
from guardrail.storage.counters.backend import Charge, CounterBackend, MemoryCounters
from guardrail.storage.outage import Outage

T = TypeVar("T")

_MOST_COUNTERS = 100_000
_REDIS_THREADS = 4


def periodic(name: str, amount: float, limit: float | None, seconds: float) -> Charge:
    """A charge to a counter that starts again every `seconds`.

    Periods follow the Unix clock, so that replicas agree and a day renews at midnight UTC.
    """
    counter = f"{name}:{seconds:g}:{int(time.time() // seconds)}"
    return Charge(counter, amount, seconds + 1, math.inf if limit is None else limit)


class Ledger:
    """Keeps budgets, rate limits and the marks of blocked turns in the shared store.

    Everything is also counted in this process, so an outage or a restart of the store lifts no
    limit beyond what each process may spend alone.
    """

    def __init__(self, config: StoreConfig) -> None:
        self._config = config
        self._outage = Outage("counters")
        # Apart, so that a flood of marks cannot push a budget out.
        self._counters = MemoryCounters(_MOST_COUNTERS)
        self._marks = MemoryCounters(config.size)
        self._open()

    def _open(self) -> None:
        self._owner = Owner()
        self._shared = _shared_backend(self._config)
        threads = 1 if self._config.sqlite_file else _REDIS_THREADS
        self._threads = ThreadPoolExecutor(threads, "guardrail-ledger")

    def charge(self, charges: Sequence[Charge]) -> Future[bool]:
        """Add every amount, or none if any would pass its limit. The result says which."""
        if not self._counters.charge(charges):
            return finished(False)

        def share(backend: CounterBackend) -> bool:
            if not (granted := backend.charge(charges)):
                self._counters.charge([Charge(c.counter, -c.amount, c.seconds) for c in charges])
            return granted

        return self._ask(share, True)

    @property
    def may_hold_marks(self) -> bool:
        """False where no mark can exist, so that a check can skip looking for one."""
        return self._shared is not None or not self._marks.is_empty

    def mark(self, names: Sequence[str], on: bool = True) -> Future[bool]:
        """Set these marks for the store's lifetime, or clear them if `on` is false."""
        seconds = self._config.seconds if on else 0.0  # a mark is removed by expiring at once
        charges = [Charge(name, 1, seconds) for name in dict.fromkeys(names)]
        self._marks.charge(charges)
        return self._ask(lambda backend: backend.charge(charges), True)

    def marked(self, names: Sequence[str]) -> Future[set[str]]:
        """Those of the names that are marked."""

        def among(backend: CounterBackend) -> set[str]:
            return {name for name, total in zip(names, backend.totals(names), strict=True) if total}

        return self._ask(among, among(self._marks))

    def close(self) -> None:
        """Wait for pending writes, and close the connection to the store."""
        if not self._owner.is_inherited:
            self._threads.shutdown()
            if self._shared is not None:
                self._shared.close()

    def _ask(self, work: Callable[[CounterBackend], T], otherwise: T) -> Future[T]:
        """Run `work` on the shared store. The result is `otherwise` if it is absent or down."""
        if self._owner.is_inherited:
            self._parents = self._shared  # kept, so that its connection is not closed
            self._open()
        backend = self._shared
        if backend is None or self._outage.is_resting:
            return finished(otherwise)

        def attempt() -> T:
            if not self._outage.is_resting:
                with self._outage:
                    return work(backend)
            return otherwise

        try:
            return self._threads.submit(attempt)
        except RuntimeError:  # closed, or the interpreter is ending
            return finished(otherwise)


def _shared_backend(config: StoreConfig) -> CounterBackend | None:
    if config.url == "memory":
        return None
    if config.sqlite_file is not None:
        from guardrail.storage.counters.sqlite import SqliteCounters

        return SqliteCounters(config.sqlite_file)
    with needs_extra("redis", "a Redis store"):
        from guardrail.storage.counters.redis import RedisCounters
    return RedisCounters(config)
