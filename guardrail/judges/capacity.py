"""How many calls a judge can take, learned from how long its answers take."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from guardrail.judges.backends.base import JudgeError

OVERLOADED = "overloaded"

_WEIGHT_OF_LATEST = 0.2
_MOST_SHRINKING = 0.8
_GROWTH = 0.1
_SLOW_IN_A_ROW = 4
_LEAST_MARGIN = 0.25


class Capacity:
    """A judge's slots, given out in turn, and never to a call that could not end in time.

    Without that, a little too much load makes every call start late, be paid for and time out.
    """

    def __init__(self, most_concurrent: int, deadline_seconds: float) -> None:
        self._most_concurrent = most_concurrent
        self._deadline_seconds = deadline_seconds
        self._limit = float(most_concurrent)
        self._open = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        # In seconds, and zero until the judge has answered.
        self._usual = 0.0
        self._spread = 0.0
        self._unhurried = 0.0
        self._latest: deque[float] = deque(maxlen=_SLOW_IN_A_ROW)

    def has_room(self, backlog: int, patience: float) -> bool:
        """Whether a call behind `backlog` others would start soon enough.

        `patience` is the share that it may use of the time that it can afford to wait.
        """
        slots = int(self._limit)
        wait = (backlog + 1 - slots) * self._usual / slots
        return wait <= patience * max(0.0, self._deadline_seconds - self._needed)

    @asynccontextmanager
    async def slot(self, deadline: float) -> AsyncIterator[None]:
        """Hold one of the judge's slots for the block, and learn from how long that takes.

        Raises `JudgeError` if, after waiting for a slot, too little time is left to answer.
        """
        loop = asyncio.get_running_loop()
        has_waited = await self._take_turn()
        try:
            started = loop.time()
            if has_waited and deadline - started < self._needed:
                raise JudgeError(OVERLOADED)
            company = self._open
            yield
            self._learn(loop.time() - started, company)
        finally:
            self._give_back()

    @property
    def _needed(self) -> float:
        """The seconds to allow for an answer: the usual time, plus a margin."""
        return self._usual + max(2 * self._spread, _LEAST_MARGIN * self._usual)

    async def _take_turn(self) -> bool:
        """Take a slot, and return whether it had to wait for it."""
        if self._open < int(self._limit):
            self._open += 1
            return False
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # the slot came at the same moment
                self._give_back()
            raise
        return True

    def _give_back(self) -> None:
        self._open -= 1
        while self._waiting and self._open < int(self._limit):
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self._open += 1
                turn.set_result(None)

    def _learn(self, seconds: float, company: int) -> None:
        """Update the usual time of an answer, and the number of slots, from one call.

        `company` is how many calls were open when this one began, itself included.
        """
        if self._usual:
            self._spread += _WEIGHT_OF_LATEST * (abs(seconds - self._usual) - self._spread)
        self._usual = _blend(self._usual, seconds)
        self._latest.append(seconds)
        if company <= max(1, self._most_concurrent // 8):
            self._unhurried = _blend(self._unhurried, seconds)
        # Answers that are slow only in company have queued at the judge, where none can be shed.
        bearable = max(self._deadline_seconds / 3, 2 * self._unhurried)
        if self._unhurried and min(self._latest) > bearable:
            fitting = max(1.0, company * bearable / seconds, self._limit * _MOST_SHRINKING)
            self._limit = min(self._limit, fitting)
        else:
            self._limit = min(self._most_concurrent, self._limit + _GROWTH)


def _blend(average: float, latest: float) -> float:
    return average + _WEIGHT_OF_LATEST * (latest - average) if average else latest
