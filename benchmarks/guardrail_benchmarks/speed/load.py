"""Two ways to offer work. Each returns the samples of one measurement."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Sample = dict[str, Any]
"""`ms` is the wait for an answer, and `at` the second, from the start, at which it came."""
Work = Callable[[T], Awaitable[Sample]]


async def closed_loop(work: Work[T], inputs: Iterable[T], callers: int) -> list[Sample]:
    """Each caller waits for its answer before it asks again. This finds capacity."""
    samples: list[Sample] = []
    waiting = iter(inputs)
    started = time.perf_counter()

    async def caller() -> None:
        for each in waiting:
            samples.append(await _timed(work, each, time.perf_counter(), started))

    await asyncio.gather(*(caller() for _ in range(callers)))
    return samples


async def open_loop(work: Work[T], inputs: Sequence[T], per_second: float) -> list[Sample]:
    """Work arrives at random whether or not earlier work is done, so a queue can build.

    Each wait runs from when the work was due, which counts any delay in sending it too.
    """
    started = time.perf_counter()
    tasks = []
    for each, offset in zip(inputs, arrivals(len(inputs), per_second), strict=True):
        while (early := started + offset - time.perf_counter()) > 0:
            await asyncio.sleep(early)
        tasks.append(asyncio.create_task(_timed(work, each, started + offset, started)))
    return sorted(await asyncio.gather(*tasks), key=lambda sample: sample["at"])


def arrivals(count: int, per_second: float) -> list[float]:
    """The seconds at which `count` pieces of work arrive, as a seeded Poisson process."""
    generator = random.Random(0)
    return sorted(generator.uniform(0, count / per_second) for _ in range(count))


async def _timed(work: Work[T], each: T, due: float, started: float) -> Sample:
    sample = await work(each)
    now = time.perf_counter()
    return {"ms": round((now - due) * 1000, 4), "at": round(now - started, 7), **sample}
