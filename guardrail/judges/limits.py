"""What keeps a judge from surprising its operator: a breaker, and a budget."""

import time
from collections.abc import Callable

from guardrail.judges.backends.base import JudgeError
from guardrail.judges.config import BudgetConfig

BUDGET_SPENT = "budget_spent"


class Breaker:
    """After several outages in a row, lets one call through each rest period until one works."""

    def __init__(
        self, failures: int, seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._limit, self._seconds, self._clock = failures, seconds, clock
        self._failures, self._open_until = 0, 0.0

    def admit(self) -> None:
        if self._failures >= self._limit:
            if self._clock() < self._open_until:
                raise JudgeError("breaker_open")
            self._open_until = self._clock() + self._seconds

    def record(self, in_service: bool) -> None:
        self._failures = 0 if in_service else self._failures + 1
        self._open_until = self._clock() + self._seconds


class Budget:
    """Periods follow the Unix clock, so a day's budget renews at midnight UTC."""

    def __init__(self, config: BudgetConfig, clock: Callable[[], float] = time.time) -> None:
        self._config, self._clock = config, clock
        self._period, self._calls, self._usd = 0, 0, 0.0

    def reserve(self, estimate: float) -> Callable[[float], None]:
        """Count a call, and return the way to put its real price in place of the estimate.

        Counting first keeps concurrent calls within the budget, and charges for those cancelled.
        """
        config, period = self._config, int(self._clock() // self._config.period_seconds)
        if period != self._period:
            self._period, self._calls, self._usd = period, 0, 0.0
        if (config.calls is not None and self._calls >= config.calls) or (
            config.usd is not None and self._usd + estimate > config.usd
        ):
            raise JudgeError(BUDGET_SPENT)
        self._calls += 1
        self._usd += estimate

        def settle(price: float) -> None:
            if period == self._period:
                self._usd += price - estimate

        return settle
