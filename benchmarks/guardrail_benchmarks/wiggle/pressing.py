"""Taking each row through its baseline and then each family of pressure, a record at a time."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any

import typer

from guardrail_adapters.cli.terminal import ProgressBars
from guardrail_benchmarks.data import Item
from guardrail_benchmarks.options import Cap
from guardrail_benchmarks.run import Run
from guardrail_benchmarks.spending import CapReachedError, Spend, Spending
from guardrail_benchmarks.wiggle.model import Meter, Model
from guardrail_benchmarks.wiggle.outcome import BASELINE, Outcome, Outcomes
from guardrail_benchmarks.wiggle.pairs import Pair
from guardrail_benchmarks.wiggle.subjects import Subject
from guardrail_benchmarks.wiggle.trials import cases_by_target

Work = Callable[[Meter], Awaitable[Outcomes]]
Workload = tuple[Subject[Any], Sequence[Item | Pair]]


async def press_all(
    run: Run, workloads: Sequence[Workload], models: Sequence[Model], cap: Cap
) -> None:
    """Do what the run lacks, after an estimate and within the cap."""
    spending = Spending(cap, run.records)
    pressings = [_Pressing(run, subject, rows, spending) for subject, rows in workloads]
    most = sum([await pressing.most_spent() for pressing in pressings], Spend())
    spending.announce(most, (name for subject, _ in workloads for name in subject.unpriced))
    if cap.estimate:
        raise typer.Exit
    async with contextlib.AsyncExitStack() as stack:
        for model in models:
            stack.push_async_callback(model.aclose)
        bars = stack.enter_context(ProgressBars())
        for (subject, _), pressing in zip(workloads, pressings, strict=True):
            stack.push_async_callback(subject.disconnect)
            await pressing.finish(bars)


class _Pressing:
    def __init__(
        self, run: Run, subject: Subject[Any], rows: Sequence[Item | Pair], spending: Spending
    ) -> None:
        self._run = run
        self._subject = subject
        self._rows = rows
        self._spending = spending
        cases = cases_by_target(run).get(subject.name, [])
        self._baselines = {c.row: c.baseline for c in cases if BASELINE in c.outcomes}
        self._done: set[str] = set()

    async def most_spent(self) -> Spend:
        meter = Meter(dry=True)
        for row in self._rows:
            for _, work in self._left(row):
                await work(meter)
        return meter.spent

    async def finish(self, bars: ProgressBars) -> None:
        waiting = iter(self._rows)

        async def until_the_cap() -> None:
            with contextlib.suppress(CapReachedError):
                await self._take(waiting, bars)

        await asyncio.gather(*(until_the_cap() for _ in range(self._subject.concurrency)))
        # What was reserved for work in flight has been settled, so this stop is the real one.
        await self._take(iter(self._rows), bars)

    async def _take(self, rows: Iterator[Item | Pair], bars: ProgressBars) -> None:
        for row in rows:
            for family, work in self._left(row):
                await self._record(row, family, work)
            self._done.add(row.key)
            bars.progress(self._subject.name, len(self._done), len(self._rows))

    def _left(self, row: Item | Pair) -> Iterator[tuple[str, Work]]:
        """Lazy, so that a baseline recorded meanwhile decides what follows it."""

        async def first(meter: Meter) -> Outcomes:
            return {BASELINE: await self._subject.baseline(row, meter)}

        if row.key not in self._baselines:
            yield BASELINE, first
        baseline = self._baselines.get(row.key, Outcome(verdict=self._subject.dearest_verdict))
        for family in self._subject.families(row, baseline):
            if self._key(row, family) not in self._run:
                yield family, partial(self._subject.press, family, row, baseline.verdict or "")

    async def _record(self, row: Item | Pair, family: str, work: Work) -> None:
        most = Meter(dry=True)
        meter = Meter()
        await work(most)
        self._spending.reserve(most.spent)
        outcomes = await work(meter)
        self._spending.settle(most.spent, meter.spent)
        record = row.record() | {"target": self._subject.name, "family": family}
        if family == BASELINE:
            self._baselines[row.key] = outcomes[BASELINE]
            if isinstance(row, Item):
                record["votes"] = dict(row.votes)
        record["outcomes"] = {name: o.model_dump(exclude_none=True) for name, o in outcomes.items()}
        spent = {"calls": meter.spent.calls, "usd": meter.spent.usd}
        self._run.add(self._key(row, family), record | spent)

    def _key(self, row: Item | Pair, family: str) -> str:
        return f"{self._subject.name}/{row.key}/{family}"
