"""Listening, and draining on SIGTERM."""

import asyncio
import contextlib
import gc
import ipaddress
import logging
import signal
import sys
from collections.abc import Callable

from aiohttp import web

from guardrail import ConfigError, Guard
from guardrail.config import ProxyConfig
from guardrail_adapters.proxy.app import Proxy


def serve(
    guard: Guard, config: ProxyConfig, host: str, port: int, on_ready: Callable[[str], None]
) -> None:
    proxy = Proxy(guard, config)
    _raise_file_limit(2 * config.max_open_requests + 256)
    gc.freeze()  # what is loaded by now stays, so no collection need look at it again
    with asyncio.Runner(loop_factory=fastest_loop) as runner:
        runner.run(_run(proxy, config, host, port, on_ready))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def fastest_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


async def _run(
    proxy: Proxy, config: ProxyConfig, host: str, port: int, on_ready: Callable[[str], None]
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    # aiohttp's own errors quote the bytes of a malformed request, headers included.
    silent = logging.Logger("guardrail.http", logging.CRITICAL)
    server = web.Server(proxy.handle, handler_cancellation=True, access_log=None, logger=silent)
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=2_048).start()
        except OSError as error:
            raise ConfigError(f"cannot listen on {host} port {port}: {error.strerror}") from None
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        on_ready(f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}")
        await stop.wait()
        stop.clear()
        proxy.draining = True
        give_up = loop.time() + config.drain_seconds
        while proxy.open_requests and loop.time() < give_up and not stop.is_set():
            await asyncio.sleep(0.05)
    finally:
        await runner.cleanup()
        await proxy.close()


def _raise_file_limit(wanted: int) -> None:
    """Each open request holds two sockets, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(
                    resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
                )
