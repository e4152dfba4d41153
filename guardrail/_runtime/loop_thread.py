"""An event loop on a thread of its own."""

import asyncio
import threading
from collections.abc import Awaitable, Callable

from guardrail._runtime.forks import Owner


class LoopThread:
    """Starts an event loop on a daemon thread. Any thread may submit work to `loop`."""

    def __init__(self, name: str, clean_up: Callable[[], Awaitable[None]] | None = None) -> None:
        self.loop = asyncio.new_event_loop()
        self._owner = Owner()
        self._clean_up = clean_up
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    @property
    def is_inherited(self) -> bool:
        """True in a forked child, where the thread does not exist."""
        return self._owner.is_inherited

    def stop(self) -> None:
        """Cancel what still runs, call `clean_up`, and wait up to 5 seconds for the thread."""
        if not self.is_inherited:
            self.loop.call_soon_threadsafe(self.loop.stop)
            if self._thread is not threading.current_thread():
                self._thread.join(timeout=5)

    def _serve(self) -> None:
        self.loop.run_forever()
        self.loop.run_until_complete(self._shut_down())
        self.loop.close()

    async def _shut_down(self) -> None:
        unfinished = asyncio.all_tasks() - {asyncio.current_task()}
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        if self._clean_up is not None:
            await self._clean_up()
