"""What the proxy adds, against an instant upstream on loopback."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from guardrail.config.guard import Config
from guardrail_benchmarks.litellm_proxy import litellm_proxy
from guardrail_benchmarks.run import Record
from guardrail_benchmarks.speed import load
from guardrail_benchmarks.speed.load import Sample
from guardrail_benchmarks.speed.loopback import (
    SECONDS_A_TOKEN,
    Connection,
    RefusedError,
    instant_upstream,
)
from guardrail_benchmarks.speed.memory import resident_mib
from guardrail_benchmarks.speed.served import served
from guardrail_benchmarks.targets.guards import without_signals
from guardrail_policies import Policy

DIRECT = "no proxy"
LITELLM = "LiteLLM, no guard"
CONNECTIONS = 32
LOAD = 0.8
_ROUNDS = 3
_FAILURES = (RefusedError, OSError, EOFError)
_numbers = itertools.count()


def measure_proxies(
    settings: Config,
    policy: Policy,
    workers: Sequence[int],
    litellm: Path | None,
    seconds: float,
    count: int,
    progress: Callable[[str], None],
) -> Iterator[Record]:
    """Measure capacity, latency and memory for each proxy, and for the upstream alone."""
    rules_only = settings.model_copy(update={"encoder": settings.encoder.model_validate("none")})
    guards = {"rules only": (rules_only, without_signals(policy))}
    if settings.encoder.model != "none":
        guards["with the encoder"] = (settings, policy)
    with ExitStack() as stack:
        upstream = stack.enter_context(instant_upstream()).url
        urls = {DIRECT: upstream}
        children = {}
        if litellm:
            progress("starting LiteLLM")
            models = {name: (f"openai/{name}", upstream) for name in SECONDS_A_TOKEN}
            urls[LITELLM] = stack.enter_context(litellm_proxy(litellm, models))
        for kind, number in itertools.product(guards, workers):
            name = kind if list(workers) == [1] else f"{kind}, workers: {number}"
            progress(f"starting: {name}")
            children[name] = stack.enter_context(served(*guards[kind], upstream, number))
            urls[name] = children[name].url
        loop = stack.enter_context(asyncio.Runner())
        rounds: dict[str, list[Record]] = {name: [] for name in urls}
        # The rounds take turns, so that a slow spell hits every proxy. The first warms up.
        for duration, name in itertools.product([seconds / 2, *[seconds] * _ROUNDS], urls):
            progress(f"at full load: {name}")
            rounds[name].append(loop.run(_full_load(urls[name], duration)))
        for name, url in urls.items():
            progress(f"latency: {name}")
            measured = rounds[name][1:]
            capacity = sum(r["answered"] for r in measured) / sum(r["seconds"] for r in measured)
            yield {
                "proxy": name,
                "rounds": measured,
                "mib": resident_mib(children[name].process.pid) if name in children else None,
                **loop.run(_latencies(url, count, 0 if name == DIRECT else LOAD * capacity)),
            }


async def _full_load(url: str, seconds: float) -> Record:
    counts = {"answered": 0, "failed": 0}
    started = time.perf_counter()

    async def keep_asking() -> None:
        while time.perf_counter() < started + seconds:
            try:
                async with Connection(url) as connection:
                    while time.perf_counter() < started + seconds:
                        await _ask(connection, next(_numbers))
                        counts["answered"] += 1
            except _FAILURES:
                counts["failed"] += 1

    await asyncio.gather(*(keep_asking() for _ in range(CONNECTIONS)))
    return {**counts, "seconds": time.perf_counter() - started}


async def _latencies(url: str, count: int, per_second: float) -> Record:
    def numbers(wanted: int) -> list[int]:
        return list(itertools.islice(_numbers, max(2, wanted)))

    async with Connection(url) as connection:
        whole = await load.closed_loop(partial(_ask, connection), numbers(count), 1)
    instant, paced = (partial(_ask_afresh, url, model) for model in ("instant", "paced"))
    arriving = partial(_ask_afresh, url, None)
    return {
        "samples": whole,
        "first_token_instant": await load.closed_loop(instant, numbers(count // 10), 1),
        "first_token_paced": await load.closed_loop(paced, numbers(count // 20), 1),
        "loaded": await load.open_loop(arriving, numbers(count), per_second) if per_second else [],
    }


async def _ask(connection: Connection, number: int) -> Sample:
    connection.send(number)
    await connection.receive()
    return {}


async def _ask_afresh(url: str, streaming_model: str | None, number: int) -> Sample:
    """Ask on a new connection. A stream is closed once its first text has come."""
    try:
        async with Connection(url) as connection:
            connection.send(number, streaming_model or "instant", stream=bool(streaming_model))
            await connection.receive(until_text=True)
    except _FAILURES as error:
        return {"failed": type(error).__name__}
    return {}
