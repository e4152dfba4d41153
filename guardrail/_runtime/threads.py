"""The threads that a process shares for work too long for an event loop."""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from guardrail._runtime.steps import Steps, finished, wait_for

T = TypeVar("T")

MOST_THREADS = 4
_INLINE_CHARACTERS = 20_000


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Run `work` on one of the `MOST_THREADS` that the process shares. More work waits its turn."""
    try:
        return _pool(os.getpid()).submit(work)
    except RuntimeError:  # the interpreter is ending
        return finished(work())


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(MOST_THREADS, "guardrail-rules")


def in_daemon_thread(work: Callable[[], T], name: str) -> Future[T]:
    """Run `work` on a new thread, which does not keep the process alive if it never ends."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def on_thread_if_long(scan: Callable[[], T], characters: int) -> Steps[T]:
    """Run a scan here if its text is short, and else where it holds up no event loop."""
    if characters <= _INLINE_CHARACTERS:
        return scan()
    return (yield from wait_for(in_thread(scan)))
