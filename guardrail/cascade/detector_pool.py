"""Running users' detectors so that one which raises or hangs cannot stop a check.

Each call has a thread of its own, and one event loop keeps the deadlines. Async detectors share
a second loop, so one that blocks its loop still meets its deadline.
"""

import asyncio
import inspect
import math
import operator
import threading
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from guardrail._runtime.loop_thread import LoopThread
from guardrail._runtime.threads import in_daemon_thread
from guardrail.cascade.user_detectors import UserDetector
from guardrail.errors import GuardrailError
from guardrail_policies.detectors.base import Span, Text

Found = list[Span] | str
"""A detector's spans, or why it gave none. The reason holds no conversation text."""

MOST_SPANS = 1_000_000
_TIMEOUT = "timeout"


@dataclass
class _Lane:
    """The calls of one detector, so that it cannot use up the threads of another."""

    detector: UserDetector
    slots: asyncio.Semaphore
    stuck: set[Future[Found]] = field(default_factory=set)
    """Calls past their deadline. A thread cannot be stopped, so they may never end."""


class DetectorPool:
    """The user's detectors by name. No thread starts until one is called."""

    def __init__(self, detectors: Mapping[str, UserDetector]) -> None:
        self.detectors = detectors
        self.versions = {name: detector.version for name, detector in detectors.items()}
        self._lock = threading.Lock()
        self._loops: tuple[LoopThread, LoopThread] | None = None
        self._lanes: dict[str, _Lane] = {}
        self._closed = False

    def detect(self, calls: Sequence[tuple[str, Text]]) -> Future[list[Found]]:
        """What each named detector finds in its text, in the order given."""
        with self._lock:
            if self._closed:
                raise GuardrailError("this guard is closed")
            if self._loops is None or self._loops[0].is_inherited:
                self._loops = LoopThread("guardrail-deadlines"), LoopThread("guardrail-detectors")
                self._lanes = {
                    name: _Lane(detector, asyncio.Semaphore(detector.max_concurrent))
                    for name, detector in self.detectors.items()
                }
            timing, for_users = self._loops
            return asyncio.run_coroutine_threadsafe(self._all(calls, for_users.loop), timing.loop)

    def close(self) -> None:
        """Stop the loops. A detector that hangs is left behind, and does not delay the exit."""
        with self._lock:
            self._closed = True
        for loop in self._loops or ():
            loop.stop()

    async def _all(
        self, calls: Sequence[tuple[str, Text]], for_users: asyncio.AbstractEventLoop
    ) -> list[Found]:
        given_up: set[str] = set()

        async def one(name: str, text: Text) -> Found:
            lane = self._lanes[name]
            async with lane.slots:
                # A check waits out a detector's deadline once, however many texts it has.
                if name in given_up or len(lane.stuck) >= lane.detector.max_concurrent:
                    return _TIMEOUT
                found = await _in_time(lane, text, for_users)
                if found == _TIMEOUT:
                    given_up.add(name)
                return found

        try:
            # A thread goes on when its check is cancelled, so it must keep its slot.
            return await asyncio.shield(asyncio.gather(*(one(name, text) for name, text in calls)))
        finally:
            given_up.update(self._lanes)  # calls that have not begun are not made


async def _in_time(lane: _Lane, text: Text, for_users: asyncio.AbstractEventLoop) -> Found:
    running = in_daemon_thread(lambda: _call(lane.detector, text, for_users), "guardrail-detector")
    try:
        return await asyncio.wait_for(asyncio.wrap_future(running), lane.detector.timeout_seconds)
    except TimeoutError:
        lane.stuck.add(running)
        running.add_done_callback(lane.stuck.discard)
        return _TIMEOUT


def _call(detector: UserDetector, text: Text, for_users: asyncio.AbstractEventLoop) -> Found:
    try:
        result = detector.detect(text)
        if inspect.isawaitable(result) or isinstance(result, AsyncIterable):
            limited = asyncio.wait_for(_awaited(result), detector.timeout_seconds)
            result = asyncio.run_coroutine_threadsafe(limited, for_users).result()
        if not isinstance(result, Iterable):
            return f"returned {type(result).__name__}, not a list of spans"
        items = list(islice(result, MOST_SPANS + 1))
    except TimeoutError:
        return _TIMEOUT
    except BaseException as error:  # its message could quote the text, so only its type is kept
        return f"raised {type(error).__name__}"
    return _checked(items, len(text.value))


async def _awaited(result: Any) -> Any:
    if not isinstance(result, AsyncIterable):
        return await result
    items = []
    async for item in result:
        items.append(item)
        if len(items) > MOST_SPANS:
            break
    return items


def _checked(items: list[Any], length: int) -> Found:
    if len(items) > MOST_SPANS:
        return f"returned more than {MOST_SPANS:,} spans"
    spans = []
    for item in items:
        try:
            start, end, label, score = Span(*item)
            span = Span(operator.index(start), operator.index(end), label or "", float(score))
        except (TypeError, ValueError):
            return f"returned {type(item).__name__} in place of a well-formed span"
        if not 0 <= span.start < span.end <= length:
            return "returned a span that is empty or out of range"
        if math.isnan(span.score):
            return "returned a score that is not a number"
        spans.append(span)
    return spans
