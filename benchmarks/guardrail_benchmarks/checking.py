"""Putting conversations to a target, and keeping a record of each answer."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import typer

from guardrail.conversation.exchange import Messages
from guardrail_adapters.cli.terminal import ProgressBars
from guardrail_benchmarks.options import Cap
from guardrail_benchmarks.run import Run
from guardrail_benchmarks.spending import Spend, Spending
from guardrail_benchmarks.targets.base import OVERLOADED, Target

_QUEUE_PAUSE_SECONDS = 0.02


class Check(NamedTuple):
    """One conversation for one target, and the key under which its record is stored."""

    key: str
    target: Target
    messages: Messages
    known: Mapping[str, Any]
    """What the record holds besides the outcome."""


def check_all(run: Run, checks: Sequence[Check], cap: Cap) -> None:
    """Make the checks that the run lacks, after an estimate and within the cap."""
    spending = Spending(cap, run.records)
    left = [(c, c.target.most_spent(c.messages)) for c in checks if c.key not in run]
    targets = dict.fromkeys(check.target for check, _ in left)
    spending.announce(
        sum((most for _, most in left), Spend()), (name for t in targets for name in t.unpriced)
    )
    if cap.estimate:
        raise typer.Exit
    with ProgressBars() as bars:
        for target in targets:
            own = [pair for pair in left if pair[0].target is target]
            asyncio.run(_check_each(run, target, own, spending, bars))


async def _check_each(
    run: Run,
    target: Target,
    checks: Sequence[tuple[Check, Spend]],
    spending: Spending,
    bars: ProgressBars,
) -> None:
    before = len(run.records)
    last_ended = time.perf_counter()

    async def one(check: Check, most: Spend) -> None:
        nonlocal last_ended
        started = time.perf_counter()
        while (outcome := await target.check(check.messages)).failure == OVERLOADED:
            await asyncio.sleep(_QUEUE_PAUSE_SECONDS)
        now = time.perf_counter()
        # Checks overlap, so `ms` sums to more than the time taken, and `wall_ms` to just that.
        times = {"ms": (now - started) * 1000, "wall_ms": (now - last_ended) * 1000}
        last_ended = now
        spending.settle(most, Spend(outcome.calls, outcome.usd))
        run.add(check.key, {**check.known, "target": target.name, **asdict(outcome), **times})
        bars.progress(target.name, len(run.records) - before, len(checks))

    running: set[asyncio.Task[None]] = set()
    try:
        for check, most in checks:
            # Near the cap, checks in flight may yet turn out cheaper than was reserved for them.
            while running and (len(running) >= target.concurrency or not spending.allows(most)):
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(*done)
            spending.reserve(most)
            running.add(asyncio.create_task(one(check, most)))
        await asyncio.gather(*running)
    finally:
        await target.disconnect()
