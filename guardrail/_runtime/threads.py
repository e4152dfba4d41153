"""The threads that a process shares for work too long for an event loop."""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from guardrail._runtime.steps import finished

T = TypeVar("T")

MOST_THREADS = 4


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
