"""What the proxy costs, beside the LiteLLM proxy with no guard, against an instant upstream.

Run: python -m guardrail_benchmarks.proxy_speed --litellm PATH_TO_THE_LITELLM_PROGRAM
"""

import asyncio
import itertools
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import typer

from guardrail_adapters.proxy.child import child_proxy
from guardrail_adapters.proxy.server import fastest_loop
from guardrail_benchmarks.litellm_proxy import litellm_proxy
from guardrail_benchmarks.loopback import SECONDS_A_TOKEN, Connection, instant_upstream

_CONNECTIONS = 32
_ROUNDS = 3
_numbers = itertools.count()


async def requests_a_second(url: str, seconds: float) -> float:
    async def keep_asking() -> int:
        answered = 0
        async with Connection(url) as connection:
            while time.perf_counter() < started + seconds:
                connection.send(next(_numbers))
                await connection.receive()
                answered += 1
        return answered

    started = time.perf_counter()
    answered = sum(await asyncio.gather(*(keep_asking() for _ in range(_CONNECTIONS))))
    return answered / (time.perf_counter() - started)


async def median_ms(url: str, count: int, model: str = "instant", stream: bool = False) -> float:
    """To the first text, one request at a time."""
    samples = []
    for _ in range(count if stream else 1):
        async with Connection(url) as connection:
            for _ in range(1 if stream else count):
                started = time.perf_counter()
                connection.send(next(_numbers), model, stream)
                samples.append((await connection.receive(until_text=True) - started) * 1000)
    return statistics.median(samples)


async def _measure(targets: dict[str, str], seconds: float) -> None:
    rates: dict[str, list[float]] = {name: [] for name in targets}
    # Rounds take turns, so that a slow spell of the machine hits every target. The first warms up.
    for duration in [1, *[seconds] * _ROUNDS]:
        for name, url in targets.items():
            rates[name].append(await requests_a_second(url, duration))
    baseline = statistics.median(rates["LiteLLM, no guard"][1:])
    print(f"{'':<22}requests/s  x LiteLLM  median ms  first token ms: instant  paced")
    for name, url in targets.items():
        rate = statistics.median(rates[name][1:])
        whole = await median_ms(url, 300)
        instant = await median_ms(url, 9, "instant", stream=True)
        paced = await median_ms(url, 5, "paced", stream=True)
        print(
            f"{name:<22}{rate:10.0f}{rate / baseline:11.1f}{whole:11.2f}{instant:25.1f}{paced:7.0f}"
        )


def main(litellm: Path = Path("litellm"), seconds: float = 3) -> None:
    with ExitStack() as stack:
        upstream = stack.enter_context(instant_upstream()).url
        models = {name: (f"openai/{name}", upstream) for name in SECONDS_A_TOKEN}
        targets = {
            "no proxy": upstream,
            "LiteLLM, no guard": stack.enter_context(litellm_proxy(litellm, models)),
        }
        for encoder in ("none", "default"):
            config = {"encoder": encoder, "proxy": {"upstreams": [{"url": upstream}]}}
            targets[f"encoder: {encoder}"] = stack.enter_context(
                child_proxy(config, {"extends": "default"})
            ).url
        with asyncio.Runner(loop_factory=fastest_loop) as runner:
            runner.run(_measure(targets, seconds))


if __name__ == "__main__":
    typer.run(main)
