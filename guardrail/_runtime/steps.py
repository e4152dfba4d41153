"""Steps: generators that yield a future wherever they must wait.

The same steps can be driven by callbacks (`run`), on this thread (`wait`) or in an asyncio task
(`awaited`), so a check is written once and needs no event loop.
"""

import asyncio
import contextlib
from collections.abc import Generator
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar, cast

T = TypeVar("T")
Steps = Generator[Future[Any], None, T]


def wait_for(future: Future[T]) -> Steps[T]:
    """Wait for a future inside steps: `result = yield from wait_for(future)`."""
    if not future.done():
        yield future
    return future.result()


def run(steps: Steps[T]) -> Future[T]:
    """Start the steps without blocking, and return a future of their result.

    Each step runs on the thread that finished the one before. Cancelling the result cancels the
    future that the steps are waiting for.
    """
    result: Future[T] = Future()

    def advance(_: object = None) -> None:
        if result.cancelled():
            return
        try:
            pending = next(steps)
        except StopIteration as stop:
            settle(result, stop.value)
        except Exception as error:
            fail(result, error)
        else:
            result.add_done_callback(lambda _: pending.cancel())
            pending.add_done_callback(advance)

    advance()
    return result


def wait(steps: Steps[T]) -> T:
    """Run the steps on this thread, blocking wherever they wait."""
    try:
        while True:
            next(steps).exception()
    except StopIteration as stop:
        return cast(T, stop.value)


async def awaited(steps: Steps[T]) -> T:
    """Run the steps in this task. Steps that never wait cost no trip round the loop."""
    try:
        while True:
            pending = next(steps)
            # The steps read the outcome themselves, errors included.
            with contextlib.suppress(Exception):
                await asyncio.wrap_future(pending)
    except StopIteration as stop:
        return cast(T, stop.value)


def finished(value: T) -> Future[T]:
    """A future that already holds `value`."""
    future: Future[T] = Future()
    future.set_result(value)
    return future


def settle(future: Future[T], value: T) -> None:
    """Give the future its result, unless it is already done or cancelled."""
    with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
        future.set_result(value)


def fail(future: Future[Any], error: BaseException) -> None:
    """Give the future an error, unless it is already done or cancelled."""
    with contextlib.suppress(InvalidStateError):
        future.set_exception(error)
