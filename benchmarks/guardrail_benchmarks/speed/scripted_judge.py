"""A scripted judge on loopback. It is no model: it calls everything safe, at a fixed rate."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

CALLS_A_SECOND = 20
_SAFE = {"choices": [{"message": {"role": "assistant", "content": "safe"}}]}


class Pace:
    """Serves calls one after another. A call that its caller gave up still takes its turn."""

    def __init__(self, calls_a_second: float) -> None:
        self._seconds_a_call = 1 / calls_a_second
        self._free_at = 0.0

    def wait(self, now: float) -> float:
        """Queue a call that arrives at `now`, and return the seconds until it is answered."""
        self._free_at = max(now, self._free_at) + self._seconds_a_call
        return self._free_at - now


def judge_settings(listener: socket.socket) -> dict[str, str]:
    """The entry of `judges` that points a guard at the scripted judge."""
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    return {"model": "scripted", "format": "llama-guard", "base_url": url}


@asynccontextmanager
async def scripted_judge(listener: socket.socket) -> AsyncIterator[None]:
    """Answer judge calls on the listener, from this event loop."""
    pace = Pace(CALLS_A_SECOND)

    async def answer(request: web.BaseRequest) -> web.Response:
        await request.read()
        await asyncio.sleep(pace.wait(asyncio.get_running_loop().time()))
        return web.json_response(_SAFE)

    server = web.Server(answer, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
