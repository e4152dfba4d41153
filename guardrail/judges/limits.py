"""Limits on calls to a judge: a circuit breaker, and a budget."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from guardrail.config.judges import BudgetConfig
from guardrail.judges.backends.base import JudgeError
from guardrail.storage.counters.backend import Charge
from guardrail.storage.counters.ledger import Ledger, periodic

BUDGET_SPENT = "budget_spent"


class Breaker:
    """After several outages in a row, lets one call through each rest period until one works."""

    def __init__(
        self, failures: int, seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._limit = failures
        self._seconds = seconds
        self._clock = clock
        self._failures = 0
        self._open_until = 0.0

    @property
    def has_tripped(self) -> bool:
        """Whether enough calls in a row have failed to hold further ones back."""
        return self._failures >= self._limit

    def refuse_if_open(self) -> None:
        """Raise `JudgeError` during a rest period. After it, one call may try."""
        if self.has_tripped:
            if self._clock() < self._open_until:
                raise JudgeError("breaker_open")
            self._open_until = self._clock() + self._seconds

    def record(self, in_service: bool) -> None:
        """Note whether a call found the judge in service."""
        self._failures = 0 if in_service else self._failures + 1
        self._open_until = self._clock() + self._seconds


@dataclass(frozen=True)
class Budget:
    """The named budgets that one check draws on: the guard's, and perhaps an API key's."""

    ledger: Ledger
    accounts: tuple[tuple[str, BudgetConfig], ...]

    @property
    def is_waivable(self) -> bool:
        """Whether the operator would rather have the encoder decide than pay past a limit."""
        return all(config.when_spent == "encoder" for _, config in self.accounts)

    async def reserve(self, estimate: float) -> Callable[[float], None]:
        """Count a call, and return the way to put its real price in place of the estimate.

        Counting first keeps concurrent calls within the budget, and charges for those cancelled.
        """
        calls: list[Charge] = []
        usd: list[Charge] = []
        for name, config in self.accounts:
            calls.append(periodic(f"{name}:calls", 1, config.calls, config.period_seconds))
            usd.append(periodic(f"{name}:usd", estimate, config.usd, config.period_seconds))
        if calls and not await asyncio.wrap_future(self.ledger.charge(calls + usd)):
            raise JudgeError(BUDGET_SPENT)

        def settle(price: float) -> None:
            if usd and price != estimate:
                self.ledger.charge([Charge(c.counter, price - estimate, c.seconds) for c in usd])

        return settle
