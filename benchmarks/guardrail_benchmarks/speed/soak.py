"""The proxy's memory and upstream connections, under open streams and disconnects."""

import asyncio
import itertools
from collections.abc import Callable

from guardrail.config.guard import Config
from guardrail_adapters.proxy.child import ChildProxy
from guardrail_benchmarks.run import Record
from guardrail_benchmarks.speed.loopback import Connection, Upstream, instant_upstream
from guardrail_benchmarks.speed.memory import resident_mib
from guardrail_benchmarks.speed.proxy import CONNECTIONS
from guardrail_benchmarks.speed.served import served
from guardrail_policies import Policy

_READINGS = 10
# Longer than the proxy keeps an idle upstream connection.
_SETTLE_SECONDS = 10


def soak(
    settings: Config,
    policy: Policy,
    workers: int,
    streams: int,
    requests: int,
    progress: Callable[[str], None],
) -> Record:
    """Hold streams open while requests pass, and take readings of memory and connections."""
    with (
        instant_upstream() as upstream,
        served(settings, policy, upstream.url, workers) as proxy,
        asyncio.Runner() as runner,
    ):
        return runner.run(_soak(proxy, upstream, streams, requests, progress))


async def _soak(
    proxy: ChildProxy,
    upstream: Upstream,
    streams: int,
    requests: int,
    progress: Callable[[str], None],
) -> Record:
    numbers = itertools.count(1)

    def reading(sent: int) -> Record:
        progress(f"soak: {sent:,} of {requests:,} requests")
        mib = resident_mib(proxy.process.pid)
        return {"requests": sent, "mib": mib, "connections": upstream.connections.value}

    async def hold_a_stream() -> None:
        async with Connection(proxy.url) as connection:
            while True:
                connection.send(0, "slow", stream=True)
                await connection.receive()

    async def keep_asking() -> None:
        number = 0
        while number < requests:
            async with Connection(proxy.url) as connection:
                while (number := next(numbers)) <= requests:
                    if number % (requests // _READINGS) == 0:
                        readings.append(reading(number))
                    if number % 10 == 0:  # leave while the upstream is still answering
                        connection.send(number, "paced", stream=True)
                        await asyncio.sleep(0.05)
                        break
                    connection.send(number)
                    await connection.receive()

    readings = [reading(0)]
    held = [asyncio.create_task(hold_a_stream()) for _ in range(streams)]
    await asyncio.gather(*(keep_asking() for _ in range(CONNECTIONS)))
    stayed = sum(not task.done() for task in held)
    for task in held:
        task.cancel()
    await asyncio.gather(*held, return_exceptions=True)
    for _ in range(_SETTLE_SECONDS * 10):
        if upstream.connections.value:
            await asyncio.sleep(0.1)
    return {"readings": readings, "streams": streams, "stayed": stayed, "after": reading(requests)}
