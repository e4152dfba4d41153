"""Offers a proxy twice what its encoder, or a judge, can take, and records how each check ends."""

import asyncio
import itertools
import json
import math
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Literal

from guardrail import GuardrailError
from guardrail.config.guard import Config
from guardrail.conversation.exchange import Messages
from guardrail_benchmarks.ordinary import REQUEST, conversation
from guardrail_benchmarks.run import Record
from guardrail_benchmarks.speed import load
from guardrail_benchmarks.speed.load import Sample
from guardrail_benchmarks.speed.loopback import Connection
from guardrail_benchmarks.speed.proxy import CONNECTIONS
from guardrail_benchmarks.speed.scripted_judge import CALLS_A_SECOND, judge_settings, scripted_judge
from guardrail_benchmarks.speed.served import served
from guardrail_policies import Policy, load_policy

Ending = Literal["served", "refused", "degraded", "failed"]

TIMES_CAPACITY = 2
_CAPACITY_SHARE_OF_TIME = 1 / 3
_WARM_UPS = 4
_HEALTH_PAUSE_SECONDS = 0.1
_GIVE_UP_SECONDS = 30
_OPEN_FILES = 8_192
_FAILURES = (OSError, EOFError)  # a timeout is an OSError


def overload_encoder(
    settings: Config, policy: Policy, conversations: Sequence[Messages], seconds: float
) -> Record:
    """Find the capacity of a proxy with no judges on these conversations, then overload it."""
    bodies = [_body(messages) for messages in conversations]

    async def measure(url: str) -> Record:
        capacity = await find_capacity(url, bodies, seconds * _CAPACITY_SHARE_OF_TIME)
        return await offer(url, itertools.cycle(bodies), capacity, seconds)

    with _checking_proxy(settings, policy) as url:
        return asyncio.run(measure(url))


def overload_judge(seconds: float) -> Record:
    """Overload a proxy that has no encoder, and so sends every check to the scripted judge."""
    # Each check differs, so that no stored verdict can answer it.
    bodies = (_body(conversation(REQUEST, f"Plan {n}: walk.")) for n in itertools.count())

    async def measure(url: str, listener: socket.socket) -> Record:
        async with scripted_judge(listener):
            return await offer(url, bodies, CALLS_A_SECOND, seconds)

    settings = Config.model_validate({"encoder": "none"})
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        _checking_proxy(settings, load_policy("default"), [judge_settings(listener)]) as url,
    ):
        return asyncio.run(measure(url, listener))


@contextmanager
def _checking_proxy(
    settings: Config, policy: Policy, judges: Sequence[Mapping[str, str]] = ()
) -> Iterator[str]:
    """Start a proxy and yield its URL. It must have an upstream, which /v1/check never calls."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        upstream = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with served(settings, policy, upstream, 1, judges) as proxy:
            yield proxy.url


async def find_capacity(url: str, bodies: Sequence[bytes], seconds: float) -> float:
    """The checks served a second, to callers that each wait for their answer."""

    def until(deadline: float) -> Iterator[bytes]:
        for body in itertools.cycle(bodies):
            yield body
            if time.perf_counter() >= deadline:
                return

    async with AsyncExitStack() as stack:
        client = _Client(url, stack)
        await load.closed_loop(client.check, bodies[:_WARM_UPS], 1)
        timed = until(time.perf_counter() + seconds)
        samples = await load.closed_loop(client.check, timed, CONNECTIONS)
    count: int = sum(sample["ending"] == "served" for sample in samples)
    if not count:
        raise GuardrailError(
            f"--part overload: the proxy served none of {len(samples):,} checks, so it has no "
            "capacity to measure; `guardrail doctor` may say why"
        )
    return count / float(samples[-1]["at"])


async def offer(url: str, bodies: Iterator[bytes], capacity: float, seconds: float) -> Record:
    """Send checks at twice `capacity` for `seconds`, and probe /healthz until the last ends."""
    _allow_many_connections()
    count = math.ceil(TIMES_CAPACITY * capacity * seconds)
    inputs = list(itertools.islice(bodies, count))
    has_ended = asyncio.Event()
    async with AsyncExitStack() as stack:
        health = asyncio.create_task(_watch_health(url, has_ended))
        try:
            samples = await load.open_loop(_Client(url, stack).check, inputs, count / seconds)
        finally:
            has_ended.set()
        probes = await health
    return {"capacity": capacity, "seconds": seconds, "samples": samples, "health": probes}


def ending_of(status: int, body: bytes) -> Ending:
    """How a check ended, from the proxy's answer. A block is served like any other decision."""
    if status == 429:
        return "refused"
    if status != 200:
        return "failed"
    return "served" if json.loads(body)["status"] == "ok" else "degraded"


class _Client:
    """Sends each check on an idle connection, or on a new one. The stack closes them all."""

    def __init__(self, url: str, stack: AsyncExitStack) -> None:
        self._url = url
        self._stack = stack
        self._idle: list[Connection] = []

    async def check(self, body: bytes) -> Sample:
        try:
            async with asyncio.timeout(_GIVE_UP_SECONDS):
                connection = await self._connection()
                status, answer = await connection.request("POST", "/v1/check", body)
        except _FAILURES as error:
            return {"ending": "failed", "cause": type(error).__name__}
        self._idle.append(connection)
        ending = ending_of(status, answer)
        if ending == "failed":
            return {"ending": ending, "cause": f"http_{status}"}
        return {"ending": ending}

    async def _connection(self) -> Connection:
        while self._idle:
            connection = self._idle.pop()
            if connection.is_open:
                return connection
        return await self._stack.enter_async_context(Connection(self._url))


async def _watch_health(url: str, has_ended: asyncio.Event) -> list[Sample]:
    """Each probe opens a connection of its own, as an orchestrator's does."""
    probes: list[Sample] = []
    while not has_ended.is_set():
        started = time.perf_counter()
        status = 0
        with suppress(*_FAILURES):
            async with asyncio.timeout(_GIVE_UP_SECONDS), Connection(url) as connection:
                status, _ = await connection.request("GET", "/healthz")
        milliseconds = (time.perf_counter() - started) * 1000
        probes.append({"ms": round(milliseconds, 4), "failed": status != 200})
        await asyncio.sleep(_HEALTH_PAUSE_SECONDS)
    return probes


def _body(messages: Messages) -> bytes:
    return json.dumps({"messages": messages}).encode()


def _allow_many_connections() -> None:
    """Every queued check holds a socket, and the usual limit of 1,024 is too few."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
