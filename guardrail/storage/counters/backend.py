"""What keeps counters, and the kind that keeps them in this process."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

FORMAT_VERSION = 1


class Charge(NamedTuple):
    """An amount to add to a counter, unless that would take it past `limit`."""

    counter: str
    amount: float
    seconds: float
    """How long the counter is kept after this charge."""
    limit: float = math.inf


class CounterBackend(ABC):
    """A place to keep counters that expire."""

    @abstractmethod
    def charge(self, charges: Sequence[Charge]) -> bool:
        """Add every amount, or none if any would take its counter past its limit."""

    @abstractmethod
    def totals(self, counters: Sequence[str]) -> list[float]:
        """The value of each counter, which is 0 if it is absent or has expired."""

    def close(self) -> None:  # noqa: B027 (memory needs none)
        """Release any connection."""


def fits(charges: Sequence[Charge], totals: Sequence[float]) -> bool:
    """Whether every charge, added to its counter's total, stays within its limit."""
    pairs = zip(charges, totals, strict=True)
    return all(total + charge.amount <= charge.limit for charge, total in pairs)


class MemoryCounters(CounterBackend):
    """Up to `size` counters in this process. The one charged longest ago is dropped first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._entries: dict[str, tuple[float, float]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def charge(self, charges: Sequence[Charge]) -> bool:
        with self._lock:
            totals = self.totals([charge.counter for charge in charges])
            if not fits(charges, totals):
                return False
            for charge, total in zip(charges, totals, strict=True):
                self._entries.pop(charge.counter, None)  # so that the newest is the last
                expires = time.monotonic() + charge.seconds
                self._entries[charge.counter] = total + charge.amount, expires
            while len(self._entries) > self._size:
                del self._entries[next(iter(self._entries))]
            return True

    def totals(self, counters: Sequence[str]) -> list[float]:
        now = time.monotonic()
        entries = (self._entries.get(name, (0, 0)) for name in counters)
        return [total if expires > now else 0 for total, expires in entries]
