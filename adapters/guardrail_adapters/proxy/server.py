"""One worker: serving, following policy files, and draining when told to stop."""

import asyncio
import contextlib
import gc
import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from guardrail import ConfigError
from guardrail.cascade.services import Services
from guardrail.config.guard import Config
from guardrail.encoder.scorer import Scorer
from guardrail_adapters.proxy.app import Proxy
from guardrail_adapters.proxy.otlp import install_providers
from guardrail_adapters.proxy.policies import POLL_SECONDS, Watched, poll_policies

_BACKLOG = 2_048
_ACCEPTED_AT_ONCE = 4

Stop = Callable[[], object]


@dataclass(frozen=True)
class Setup:
    """All that a worker needs in order to serve."""

    config: Config
    watched: Watched
    folder: Path
    """Scratch space that all workers share."""
    listeners: list[socket.socket]
    reports_reloads: bool = True


def listen(host: str, port: int) -> list[socket.socket]:
    """Open a listening socket on each address of `host`. Port 0 takes a free port."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        addresses = list(dict.fromkeys((family, address) for family, *_, address in found))
        if not port:  # each address would get a port of its own
            addresses = addresses[:1]
        return [
            socket.create_server(address, family=family, backlog=_BACKLOG)
            for family, address in addresses
        ]
    except OSError as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error.strerror}") from None


def serve(setup: Setup, on_ready: Callable[[Stop], None]) -> None:
    """Serve until told to stop, then let the open requests finish.

    A signal stops it, and so does the function that `on_ready` is given. A second signal ends the
    draining.
    """
    asyncio.run(_serve(setup, on_ready))


@contextlib.asynccontextmanager
async def running(setup: Setup, encoder: Scorer | None = None) -> AsyncIterator[Proxy]:
    """The proxy, answering on the listeners from this event loop."""
    _raise_file_limit(2 * setup.config.proxy.max_open_requests + 256)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(install_providers())
        config = setup.config.model_copy(update={"encoder": setup.config.encoder.for_serving()})
        services = Services.open(config, encoder)
        for log in services.logs:
            stack.callback(log.require_complete)
        stack.push_async_callback(asyncio.to_thread, services.close)
        proxy = Proxy(setup.config, setup.watched, services, setup.folder)
        stack.push_async_callback(proxy.close)
        # aiohttp's own errors quote the bytes of a malformed request, headers included.
        silent = logging.Logger("guardrail.http", logging.CRITICAL)
        server = web.Server(
            proxy.handle,
            handler_cancellation=True,
            access_log=None,
            logger=silent,
            auto_decompress=False,  # a body is decompressed where its limits are known
        )
        runner = web.ServerRunner(server, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        for listener in setup.listeners:
            # asyncio accepts a whole backlog at once, which would give one worker all of a burst.
            await web.SockSite(runner, listener, backlog=_ACCEPTED_AT_ONCE).start()
            listener.listen(_BACKLOG)
        stack.callback(asyncio.create_task(_keep_up(setup, proxy, services)).cancel)
        yield proxy


def prepare_process() -> None:
    """Set up logging and ignore SIGHUP. Only for a process that is the proxy's own."""
    if sys.platform != "win32":  # sent by habit to reload, which happens unasked
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    ours = logging.getLogger("guardrail")
    ours.addHandler(handler)
    ours.setLevel(logging.INFO)


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach a server that listens on `host`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _serve(setup: Setup, on_ready: Callable[[Stop], None]) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    signals: list[int] = []

    def on_signal(number: int, _: object) -> None:
        signals.append(number)
        loop.call_soon_threadsafe(stop.set)

    def ask_to_stop() -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop.set)

    async with running(setup) as proxy:
        gc.freeze()  # what is loaded by now stays, so no collection need look at it again
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, on_signal)
        on_ready(ask_to_stop)
        await stop.wait()
        proxy.draining = True
        give_up = loop.time() + setup.config.proxy.drain_seconds
        while proxy.open_requests and loop.time() < give_up and len(signals) < 2:
            await asyncio.sleep(0.05)


async def _keep_up(setup: Setup, proxy: Proxy, services: Services) -> None:
    def look() -> None:
        if poll_policies(setup.watched, setup.reports_reloads):
            proxy.cascades.renew()
        for log in services.logs:
            log.retry()

    while True:
        await asyncio.sleep(POLL_SECONDS)
        await asyncio.to_thread(look)


def _raise_file_limit(wanted: int) -> None:
    """Each open request holds two sockets, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            allowed = wanted if hard < 0 else min(wanted, hard)
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
