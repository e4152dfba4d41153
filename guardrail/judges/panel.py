"""All the judges, asked at once under one deadline."""

import asyncio
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from guardrail.config import JudgeConfig, PanelConfig
from guardrail.errors import GuardrailError
from guardrail.judges.judge import Judge
from guardrail.judges.packet import Packet
from guardrail.judges.store import MemoryStore
from guardrail_policies.evidence import Vote


class Panel:
    """Judges have an event loop of their own, so callers on any thread share their calls."""

    def __init__(self, judges: Sequence[JudgeConfig], config: PanelConfig) -> None:
        self.quorum = config.quorum or len(judges) // 2 + 1
        self._configs, self._config = judges, config
        self._store = MemoryStore(config.store_size, config.store_seconds)
        self._judges = self._new_judges()
        self._lock = threading.Lock()
        self._closed = False
        self._running: tuple[int, asyncio.AbstractEventLoop, threading.Thread] | None = None

    def ask(self, packet: Packet) -> Future[tuple[Vote, ...]]:
        with self._lock:
            if self._closed:
                raise GuardrailError("this guard is closed")
            if self._running is None or self._running[0] != os.getpid():
                self._running = self._start()
            loop = self._running[1]
            deadline = loop.time() + self._config.deadline_ms / 1000
            return asyncio.run_coroutine_threadsafe(self._gather(packet, deadline), loop)

    def close(self) -> None:
        with self._lock:
            running, self._running, self._closed = self._running, None, True
        if running is not None and running[0] == os.getpid():
            _, loop, thread = running
            loop.call_soon_threadsafe(loop.stop)
            if thread is not threading.current_thread():
                thread.join(timeout=5)

    def _new_judges(self) -> list[Judge]:
        # Imported here because aiohttp adds a fifth of a second to a start that needs no judge.
        from guardrail.judges.http import HttpBackend

        return [Judge(c, HttpBackend(c), self._store, self._config.retries) for c in self._configs]

    def _start(self) -> tuple[int, asyncio.AbstractEventLoop, threading.Thread]:
        if self._running is not None:  # a forked child: the connections are the parent's
            self._inherited, self._judges = self._judges, self._new_judges()
        loop = asyncio.new_event_loop()
        thread = threading.Thread(
            target=self._serve, args=[loop], name="guardrail-judges", daemon=True
        )
        thread.start()
        return os.getpid(), loop, thread

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.run_forever()
        loop.run_until_complete(self._shut_down())
        loop.close()

    async def _shut_down(self) -> None:
        unfinished = asyncio.all_tasks() - {asyncio.current_task()}
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        for judge in self._judges:
            await judge.backend.aclose()

    async def _gather(self, packet: Packet, deadline: float) -> tuple[Vote, ...]:
        return tuple(await asyncio.gather(*(j.vote(packet, deadline) for j in self._judges)))
