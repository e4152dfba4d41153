"""The proxy's memory and upstream connections under open streams and disconnects. Linux only.

Run: python -m guardrail_benchmarks.proxy_soak
"""

import asyncio
import itertools
import re
from pathlib import Path

import typer

from guardrail_adapters.proxy.child import ChildProxy, child_proxy
from guardrail_adapters.proxy.server import fastest_loop
from guardrail_benchmarks.loopback import Connection, Upstream, instant_upstream

_CONNECTIONS = 32
_REPORTS = 10
# Longer than the proxy keeps an idle upstream connection.
_SETTLE_SECONDS = 10


def _resident_mib(proxy: ChildProxy) -> float:
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1024


async def _soak(proxy: ChildProxy, upstream: Upstream, streams: int, requests: int) -> None:
    numbers = itertools.count(1)

    def report(moment: str) -> None:
        connections = upstream.connections.value
        print(f"{moment:>22}: {_resident_mib(proxy):6.1f} MiB, {connections} upstream connections")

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
                    if number % (requests // _REPORTS) == 0:
                        report(f"{number:,} requests")
                    if number % 10 == 0:  # leave while the upstream is still answering
                        connection.send(number, "paced", stream=True)
                        await asyncio.sleep(0.05)
                        break
                    connection.send(number)
                    await connection.receive()

    report("at the start")
    held = [asyncio.create_task(hold_a_stream()) for _ in range(streams)]
    await asyncio.gather(*(keep_asking() for _ in range(_CONNECTIONS)))
    print(f"{sum(not task.done() for task in held)} of {streams} streams stayed open")
    for task in held:
        task.cancel()
    await asyncio.sleep(_SETTLE_SECONDS)
    report("after all have left")


def main(streams: int = 500, requests: int = 50_000, encoder: str = "none") -> None:
    with instant_upstream() as upstream:
        config = {"encoder": encoder, "proxy": {"upstreams": [{"url": upstream.url}]}}
        with (
            child_proxy(config, {"extends": "default"}) as proxy,
            asyncio.Runner(loop_factory=fastest_loop) as runner,
        ):
            runner.run(_soak(proxy, upstream, streams, requests))


if __name__ == "__main__":
    typer.run(main)
