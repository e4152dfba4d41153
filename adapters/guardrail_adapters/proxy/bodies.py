"""Reading a request's body within its limits."""

import asyncio
import contextlib
from collections.abc import Iterator

from aiohttp import web

from guardrail import InputError, InputTooLargeError, OverloadedError
from guardrail_adapters.wire.encodings import decompressed, encoding_of

_BODY_SECONDS = 60


class Bodies:
    """Counts the bytes of the open requests of one worker."""

    def __init__(self, max_body_bytes: int, max_bytes_in_flight: int) -> None:
        self.max_body_bytes = max_body_bytes
        self.free_bytes = max(max_bytes_in_flight, max_body_bytes)

    @contextlib.contextmanager
    def of(self, request: web.BaseRequest) -> Iterator["Body"]:
        """Give the reader of a request's body. What it reads counts until the block ends."""
        body = Body(request, self)
        try:
            yield body
        finally:
            self.free_bytes += body.counted


class Body:
    """The body of one request, refused if it is too large or the worker holds too many bytes."""

    def __init__(self, request: web.BaseRequest, bodies: Bodies) -> None:
        self._request = request
        self._bodies = bodies
        self.counted = 0

    async def read(self) -> bytes:
        """The body, decompressed."""
        encoding = encoding_of(self._request.headers)
        sent = await self._receive()
        if not sent or encoding is None:
            return sent
        pieces = decompressed(sent, encoding)
        body = bytearray()
        while piece := await asyncio.to_thread(next, pieces, b""):
            body += piece
            self._count(len(body))
        return bytes(body)

    async def _receive(self) -> bytes:
        request = self._request
        self._refuse_past_limit(request.content_length or 0)
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        try:
            body = bytearray(request.content.read_nowait())
            self._count(len(body))
            if not request.content.at_eof():
                async with asyncio.timeout(_BODY_SECONDS):
                    while chunk := await request.content.readany():
                        body += chunk
                        self._count(len(body))
        except (TimeoutError, web.RequestPayloadError):
            raise InputError(f"the body was damaged, or took over {_BODY_SECONDS} s") from None
        return bytes(body)

    def _count(self, size: int) -> None:
        """Bytes count as they come, so that a length which is only announced takes no room."""
        self._refuse_past_limit(size)
        more = max(0, size - self.counted)
        if more > self._bodies.free_bytes:
            raise OverloadedError("The proxy holds too many large requests; try again shortly.")
        self._bodies.free_bytes -= more
        self.counted += more

    def _refuse_past_limit(self, size: int) -> None:
        limit = self._bodies.max_body_bytes
        if size > limit:
            raise InputTooLargeError(f"the body is past the limit of {limit:,} bytes")
