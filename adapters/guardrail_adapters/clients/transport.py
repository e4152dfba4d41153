"""Guarding an SDK at its HTTP client, below all its helpers.

The SDKs use `httpx` or `httpx2`, by version, so classes are made from whichever it is.
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from typing import Any

from guardrail import ConfigError, InputError, OverloadedError
from guardrail._runtime.steps import Steps
from guardrail_adapters.clients.io_modes import AsyncIo, BlockingIo, run_blocking
from guardrail_adapters.clients.settings import Settings
from guardrail_adapters.traffic import http, report
from guardrail_adapters.traffic.factory import begin_body
from guardrail_adapters.wire.base import dump_json, parse_json
from guardrail_adapters.wire.encodings import decompressed, encoding_of
from guardrail_adapters.wire.routes import ANTHROPIC, CHAT, find_route

_STALE_HEADERS = ("content-length", "content-encoding", "transfer-encoding")


class _Passage:
    """One HTTP request on its way through the guard, and its response on the way back."""

    def __init__(self, client: Any, request: Any, io: AsyncIo) -> None:
        self.inner = client.inner
        self.io = io
        self.httpx = client.httpx
        self.request = request
        self.settings: Settings = client.settings
        path = request.url.raw_path.decode().partition("?")[0]
        base = client.base_path.rstrip("/")
        below = path[len(base) :] if path.startswith(f"{base}/") else path.rpartition("/v1")[2]
        self.route = find_route(request.method, below, client.allowed)
        dialect = ANTHROPIC if "anthropic-version" in request.headers else CHAT
        self.call = self.settings.begin(self.route.wire if self.route else dialect)
        self.call.as_error |= self.route is not None and self.route.blocks_by_error
        self.body = begin_body(self.call)
        self.takes_text = self.route is not None and self.route.kind in ("generate", "send")
        self.gives_text = self.route is not None and self.route.kind in ("generate", "fetch")
        self.upstream: Any = None
        """The upstream's response, once the request has been sent."""
        self._chunks: Any = None

    async def send(self, stream: bool, options: dict[str, Any]) -> Any:
        """Check the request, send it, and return the response that the SDK may have."""
        io = self.io
        if self.takes_text:
            await io.read(self.request)
        own = await io.run(self.check_request())
        if own is not None:
            return own
        if not self.gives_text:
            return await io.send(self.inner, self.request, stream=stream, **options)
        self.upstream = await io.send(self.inner, self.request, stream=True, **options)
        self._chunks = io.chunks(self.upstream)
        try:
            if not self.upstream.is_success:
                await io.read(self.upstream)
                return await io.run(self.error())
            await self._read(until=lambda: stream and self.speaking)
        except BaseException:
            await io.close(self.upstream)
            raise
        if self.body.finished and self.body.broken_by is None:
            return self.whole()
        rest = _stream_class(self.httpx, isinstance(io, BlockingIo))(self)
        response = self.like_upstream(stream=rest)
        if not stream:
            await io.read(response)
        return response

    async def read_more(self) -> None:
        """Read until more of the body may be delivered, or to its end."""
        await self._read(until=lambda: self.body.has_output and self.reading)

    async def _read(self, until: Callable[[], bool]) -> None:
        io = self.io
        body = self.body
        try:
            while self.reading and (chunk := await io.next_chunk(self._chunks)) is not None:
                await io.run(body.feed(chunk))
                if until():
                    return
            if body.ended:  # reading the body's end keeps the connection
                await io.next_chunk(self._chunks)
        except self.httpx.TransportError as error:
            if not body.is_stream:
                raise
            body.broken_by = None if body.blocked or body.ended else error
        await io.close(self.upstream)
        await io.run(body.finish())

    def check_request(self) -> Steps[Any]:
        """Our own response, if the request is not to be sent."""
        call = self.call
        request = self.request
        if self.route is None:
            message = (
                "This route cannot be checked. Name it in allow_routes, or use the plain client."
            )
            return self.own(http.error_reply(call.wire, 403, "route_not_allowed", message))
        if not self.takes_text:
            return None
        try:
            encoding = encoding_of(request.headers)
            raw = b"".join(decompressed(request.content, encoding)) if encoding else request.content
            admitted = yield from call.check_request(
                parse_json(raw), self.route.is_conversation, self.gives_text
            )
        except (InputError, OverloadedError) as error:
            return self.own(http.rejection(call.wire, error))
        if not admitted:
            self.settings.raise_if_asked(call)
            return self.own(http.refusal_reply(call, as_error=call.as_error or not self.gives_text))
        if call.request_changed:
            self.request = self.httpx.Request(
                request.method,
                request.url,
                headers=_fresh(request.headers),
                content=dump_json(call.body),
                extensions=request.extensions,
            )
        return None

    def own(self, reply: http.HttpReply) -> Any:
        """A response that we wrote, in place of the upstream's."""
        headers = reply.headers() | http.decision_headers(self.call)
        return self.httpx.Response(
            reply.status, headers=headers, content=reply.body, request=self.request
        )

    def error(self) -> Steps[Any]:
        upstream = self.upstream
        withheld = yield from http.screen_error(self.call, upstream.status_code, upstream.content)
        return upstream if withheld is None else self.like_upstream(content=withheld.body)

    def like_upstream(self, **content: Any) -> Any:
        """A response with the upstream's status and headers, and this `content` or `stream`."""
        upstream = self.upstream
        ours = http.decision_headers(self.call, pending="stream" in content)
        response = self.httpx.Response(
            upstream.status_code,
            headers=[*_fresh(upstream.headers), *ours.items()],
            request=self.request,
            extensions=upstream.extensions,
            **content,
        )
        if "stream" not in content:
            response.elapsed = upstream.elapsed
        return response

    def whole(self) -> Any:
        self.raise_if_blocked()
        if self.body.replacement is not None:
            return self.own(self.body.replacement)
        return self.like_upstream(content=self.body.take())

    def ending(self) -> Iterator[bytes]:
        """The last bytes of a stream, or the error that it ends in."""
        self.raise_if_blocked()
        yield self.body.take()
        self.raise_if_broken()

    def raise_if_blocked(self) -> None:
        if self.body.replacement is not None and self.body.replacement.status == 400:
            self.settings.raise_if_asked(self.call)

    def raise_if_broken(self) -> None:
        error = self.body.broken_by
        if isinstance(error, http.HalfEventError):
            raise self.httpx.RemoteProtocolError(str(error), request=self.request)
        if error is not None:
            raise error

    @property
    def reading(self) -> bool:
        return not self.body.has_read_enough and not self.body.ended

    @property
    def speaking(self) -> bool:
        """Text may go out before the end is known."""
        return self.body.started and not self.body.blocked and self.reading


def _fresh(headers: Any) -> list[tuple[str, str]]:
    dropped = (*_STALE_HEADERS, *report.HEADERS)
    return [(name, value) for name, value in headers.multi_items() if name not in dropped]


def _send(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
    return run_blocking(_Passage(client, request, BlockingIo()).send(stream, options))


async def _asend(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
    return await _Passage(client, request, AsyncIo()).send(stream, options)


class _BlockingStream:
    """The rest of a body that is still arriving, as httpx reads it."""

    def __init__(self, passage: _Passage) -> None:
        self._passage = passage

    def __iter__(self) -> Iterator[bytes]:
        passage = self._passage
        while not passage.body.finished:
            yield passage.body.take()
            run_blocking(passage.read_more())
        yield from passage.ending()

    def close(self) -> None:
        self._passage.body.abandon()
        self._passage.upstream.close()


class _AsyncStream:
    """The same for an asynchronous client."""

    def __init__(self, passage: _Passage) -> None:
        self._passage = passage

    async def __aiter__(self) -> AsyncIterator[bytes]:
        passage = self._passage
        while not passage.body.finished:
            yield passage.body.take()
            await passage.read_more()
        for output in passage.ending():
            yield output

    async def aclose(self) -> None:
        self._passage.body.abandon()
        await self._passage.upstream.aclose()


@cache
def _stream_class(httpx: Any, is_blocking: bool) -> Any:
    """httpx reads only from its own stream classes, so ours is joined with the one that fits."""
    if is_blocking:
        return type("Guarded", (_BlockingStream, httpx.SyncByteStream), {})
    return type("Guarded", (_AsyncStream, httpx.AsyncByteStream), {})


class _Delegate:
    """Stands in for the SDK's HTTP client, whose settings and connections stay in use."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["inner"], name)

    def close(self) -> None:
        self.inner.close()

    async def aclose(self) -> None:
        await self.inner.aclose()

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self.inner.build_request(*arguments, **options)


def guarded_http_client(
    inner: Any, base_path: str, settings: Settings, allowed: tuple[str, ...]
) -> Any:
    """An HTTP client of the same kind as `inner`, which checks all that it sends through it."""
    for kind in type(inner).__mro__:
        package = kind.__module__.partition(".")[0]
        if package in ("httpx", "httpx2") and kind.__name__ in ("Client", "AsyncClient"):
            send = _send if kind.__name__ == "Client" else _asend
            guarded = type("GuardedClient", (_Delegate, kind), {"send": send})
            httpx = sys.modules[package]
            return guarded(
                inner=inner, httpx=httpx, base_path=base_path, settings=settings, allowed=allowed
            )
    raise ConfigError(f"cannot wrap a client whose HTTP client is a {type(inner).__name__}")
