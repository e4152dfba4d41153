"""The I/O of a blocking HTTP client and of an asynchronous one, behind the same `async` methods.

Code that uses them is written once. With `BlockingIo` it never suspends, so `run_blocking` can run
it with no event loop.
"""

from collections.abc import Coroutine
from typing import Any, TypeVar, cast

from guardrail._runtime.steps import Steps, awaited, wait

T = TypeVar("T")


class AsyncIo:
    """For an `httpx.AsyncClient`."""

    async def run(self, steps: Steps[T]) -> T:
        """Run a check to its end."""
        return await awaited(steps)

    async def send(self, client: Any, request: Any, **options: Any) -> Any:
        """Send a request, and return its response."""
        return await client.send(request, **options)

    async def read(self, message: Any) -> None:
        """Load the whole body of a request or a response."""
        await message.aread()

    def chunks(self, response: Any) -> Any:
        """The body of a response, to be given to `next_chunk`."""
        return response.aiter_bytes()

    async def next_chunk(self, chunks: Any) -> Any:
        """The next bytes of a body, or None at its end."""
        return await anext(chunks, None)

    async def close(self, response: Any) -> None:
        """Give up a response's connection."""
        await response.aclose()


class BlockingIo(AsyncIo):
    """For an `httpx.Client`. Each method blocks the thread until it is done."""

    async def run(self, steps: Steps[T]) -> T:
        return wait(steps)

    async def send(self, client: Any, request: Any, **options: Any) -> Any:
        return client.send(request, **options)

    async def read(self, message: Any) -> None:
        message.read()

    def chunks(self, response: Any) -> Any:
        return response.iter_bytes()

    async def next_chunk(self, chunks: Any) -> Any:
        return next(chunks, None)

    async def close(self, response: Any) -> None:
        response.close()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits nothing but the methods of `BlockingIo`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    raise RuntimeError("a blocking call waited for an event loop")
