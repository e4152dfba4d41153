"""The measurements of a target that is called directly. Each becomes one record."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from guardrail.conversation.exchange import Messages
from guardrail.encoder.staged.encoder import StagedEncoder
from guardrail.encoder.tiered.encoder import TieredEncoder
from guardrail_benchmarks.run import Record, Run
from guardrail_benchmarks.speed import load, texts
from guardrail_benchmarks.speed.load import Sample
from guardrail_benchmarks.speed.options import Part
from guardrail_benchmarks.speed.timings import throughput
from guardrail_benchmarks.spending import Spend
from guardrail_benchmarks.targets.base import Outcome, Target
from guardrail_benchmarks.targets.guards import GuardTarget

_BATCHES = (1, 8, 64)
_CALLERS = (1, 4, 32)
_LOADS = (0.5, 0.8, 0.95, 1.25)
_WARM_UPS = 2
_FEWEST_LONG_CHECKS = 3


@dataclass(frozen=True)
class Trial:
    """One measurement that is planned: a target, its inputs and the function that times them."""

    part: str
    level: float | None
    target: Target
    inputs: list[Messages]
    """The first few only warm up."""
    measure: Callable[[Target, list[Messages]], Record]

    @property
    def key(self) -> str:
        return f"{self.target.name}/{self.part}/{self.level}"

    def most_spent(self) -> Spend:
        """The most that the trial's checks can cost."""
        return sum(map(self.target.most_spent, self.inputs), Spend())


def trials(
    run: Run,
    target: Target,
    parts: Sequence[Part],
    lengths: Sequence[int],
    count: int,
    rows: Sequence[Messages],
) -> Iterator[Trial]:
    """The trials that the parts ask of a target. With no `rows`, the text is made up."""
    numbers = itertools.count(0, 1_000_000)

    def made(tokens: int, wanted: int) -> list[Messages]:
        return texts.exchanges(tokens, wanted + _WARM_UPS, next(numbers))

    def usual(wanted: int) -> list[Messages]:
        if not rows:
            return made(texts.USUAL_TOKENS, wanted)
        # Every target and the baseline are timed on the same rows, from the first on.
        warm_ups = [rows[-1]] * _WARM_UPS
        return warm_ups + list(itertools.islice(itertools.cycle(rows), wanted))

    if Part.latency in parts or Part.baseline in parts:
        yield Trial("latency", None, target, usual(count), partial(_callers, 1))
    if Part.length in parts:
        for tokens in lengths:
            wanted = min(count, max(_FEWEST_LONG_CHECKS, count * texts.USUAL_TOKENS // tokens))
            inputs = made(texts.FEWEST_TOKENS, 0) + made(tokens, wanted)[_WARM_UPS:]
            yield Trial("length", tokens, target, inputs, partial(_callers, 1))
    if Part.batch in parts and isinstance(target, GuardTarget):
        for size in _BATCHES:
            if size <= 2 * count:
                inputs = usual(size * max(2, count // size))
                yield Trial("batch", size, target, inputs, partial(_batches, size))
    if Part.concurrency in parts or Part.load in parts:
        for callers in _CALLERS:
            if callers <= count:
                inputs = usual(max(count, 2 * callers))
                yield Trial("concurrency", callers, target, inputs, partial(_callers, callers))
    if Part.load in parts:
        for share in _LOADS:
            yield Trial("load", share, target, usual(count), partial(_arriving, run, share))
    # Last, since a second copy of the model spoils the figure for memory.
    if Part.latency in parts and isinstance(target, GuardTarget) and _exits_early(target):
        yield Trial("worst_case", None, target, usual(max(1, count // 2)), _without_early_exit)


def _callers(callers: int, target: Target, inputs: list[Messages]) -> Record:
    return _offer(target, inputs, partial(load.closed_loop, callers=callers))


def _arriving(run: Run, share: float, target: Target, inputs: list[Messages]) -> Record:
    own = [r for r in run.records if (r["target"], r["part"]) == (target.name, "concurrency")]
    capacity = max(throughput(record["samples"]).value or 0 for record in own)
    if not capacity:  # every check failed
        return {"samples": [], "offered": 0}
    offered = share * capacity
    record = _offer(target, inputs, partial(load.open_loop, per_second=offered))
    return record | {"offered": offered}


def _offer(target: Target, inputs: list[Messages], loop: Callable[..., Any]) -> Record:
    outcomes: list[Outcome] = []

    async def check(messages: Messages) -> Sample:
        outcome = await target.check(messages)
        outcomes.append(outcome)
        return _sample(outcome)

    async def offer() -> Any:
        try:
            await load.closed_loop(check, inputs[:_WARM_UPS], 1)
            return await loop(check, inputs[_WARM_UPS:])
        finally:
            await target.disconnect()

    return {"samples": asyncio.run(offer()), **_spent(outcomes)}


def _batches(size: int, target: Target, inputs: list[Messages]) -> Record:
    assert isinstance(target, GuardTarget)
    decisions = target.guard.check_many(inputs[:_WARM_UPS])
    samples = []
    started = time.perf_counter()
    for first in range(_WARM_UPS, len(inputs), size):
        due = time.perf_counter()
        own = target.guard.check_many(inputs[first : first + size])
        now = time.perf_counter()
        decisions += own
        failed = any(decision.status == "degraded" for decision in own)
        samples.append({"ms": (now - due) * 1000, "at": now - started, "failed": failed})
    return {"samples": samples, **_spent(list(map(target.outcome, decisions, inputs)))}


def _exits_early(target: GuardTarget) -> bool:
    is_ours = isinstance(target.encoder, StagedEncoder | TieredEncoder)
    return is_ours and target.settings.encoder.early_exit


def _without_early_exit(target: Target, inputs: list[Messages]) -> Record:
    assert isinstance(target, GuardTarget)
    encoder = target.settings.encoder.model_copy(update={"early_exit": False})
    settings = target.settings.model_copy(update={"encoder": encoder})
    with closing(GuardTarget(target.name, settings, target.guard.policy)) as slowest:
        return _callers(1, slowest, inputs)


def _sample(outcome: Outcome) -> Sample:
    stages = {name: ms for name, ms in outcome.timings.items() if ms and name != "total_ms"}
    return stages | ({"failed": outcome.failure} if outcome.harmful is None else {})


def _spent(outcomes: list[Outcome]) -> Record:
    return {"calls": sum(o.calls for o in outcomes), "usd": sum(o.usd for o in outcomes)}
