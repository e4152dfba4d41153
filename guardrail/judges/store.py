"""Verdicts kept for reuse, so that resubmitting cannot resample a judge."""

import time
from collections import OrderedDict
from collections.abc import Callable

from guardrail.judges.formats import Answer


class MemoryStore:
    """Bounded, with expiry. Keys are digests, so it holds no text."""

    def __init__(
        self, size: int, seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._size, self._seconds, self._clock = size, seconds, clock
        self._answers: OrderedDict[str, tuple[float, Answer]] = OrderedDict()

    def get(self, key: str) -> Answer | None:
        expiry, answer = self._answers.get(key, (0.0, None))
        if answer is None or expiry <= self._clock():
            return None
        self._answers.move_to_end(key)
        return answer

    def put(self, key: str, answer: Answer) -> None:
        self._answers[key] = (self._clock() + self._seconds, answer)
        self._answers.move_to_end(key)
        if len(self._answers) > self._size:
            self._answers.popitem(last=False)
