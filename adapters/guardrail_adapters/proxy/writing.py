"""Writing to a client that may have stopped reading."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

# The deadline is for each piece, so a slow client gets a long response, and a still one does not.
_PIECE_BYTES = 65_536


class ClientGoneError(Exception):
    """The client has hung up, or has taken nothing for too long."""


class Writer:
    """Writes one response, and raises `ClientGoneError` if the client stops taking it."""

    def __init__(self, request: web.BaseRequest, patience_seconds: float) -> None:
        self._request = request
        self._patience_seconds = patience_seconds

    async def start(self, response: web.StreamResponse) -> None:
        """Send the status and the headers."""
        async with self._deadline():
            await response.prepare(self._request)

    async def write(self, response: web.StreamResponse, data: bytes) -> None:
        """Send more of the body, in pieces that each have their own deadline."""
        for start in range(0, len(data), _PIECE_BYTES):
            async with self._deadline():
                await response.write(data[start : start + _PIECE_BYTES])

    async def deliver(self, response: web.StreamResponse) -> web.StreamResponse:
        """Send a long body now. aiohttp would do so after the request has ceased to count."""
        body = response.body if isinstance(response, web.Response) else None
        if isinstance(body, bytes) and len(body) > _PIECE_BYTES:
            response = web.StreamResponse(status=response.status, headers=response.headers)
            response.content_length = len(body)
            await self.start(response)
            await self.write(response, body)
        await self._flush()
        return response

    def break_off(self) -> None:
        """Pass a broken stream on as broken, so that it is not taken for a whole one."""
        if self._request.transport is not None:
            self._request.transport.close()

    async def _flush(self) -> None:
        """What is still in our own buffer would be lost if the process ended."""
        transport = self._request.transport
        if transport is not None and transport.get_write_buffer_size():
            transport.set_write_buffer_limits(high=0)
            async with self._deadline():
                await self._request.writer.drain()
            transport.set_write_buffer_limits()

    @contextlib.asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._patience_seconds):
                yield
        except (ConnectionError, TimeoutError):
            # Closing would wait for the client to take what is buffered.
            if self._request.transport is not None:
                self._request.transport.abort()
            raise ClientGoneError from None
