"""Scoring many rows at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from guardrail._runtime.cores import default_threads

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_every_core(
    work: Callable[[Item], Result], items: Sequence[Item], on_progress: Callable[[int, int], None]
) -> list[Result]:
    """Apply `work` to each item on a pool of threads, and return the results in order.

    `work` should use one thread: a row for each core beats all cores sharing each row.
    """
    pool = ThreadPoolExecutor(default_threads())
    results = []
    try:
        for result in pool.map(work, items):
            results.append(result)
            on_progress(len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every row
    return results
