"""Guarding an SDK at its HTTP client, below all its helpers.

The SDKs use `httpx` or `httpx2`, by version, so classes are made from whichever it is.
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from typing import Any

from guardrail import ConfigError, InputError, OverloadedError
from guardrail._runtime.steps import Steps, awaited, wait
from guardrail_adapters.clients.settings import Settings
from guardrail_adapters.traffic import http
from guardrail_adapters.traffic.factory import begin_body
from guardrail_adapters.wire.base import dump_json, parse_json
from guardrail_adapters.wire.encodings import decompressed, encoding_of
from guardrail_adapters.wire.routes import ANTHROPIC, CHAT, find_route

_STALE_HEADERS = ("content-length", "content-encoding", "transfer-encoding")


class _Passage:
    """One HTTP request and its response, less the reading and writing."""

    def __init__(self, client: Any, request: Any) -> None:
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
        headers = reply.headers() | http.decision_headers(self.call)
        return self.httpx.Response(
            reply.status, headers=headers, content=reply.body, request=self.request
        )

    def error(self, upstream: Any) -> Steps[Any]:
        withheld = yield from http.screen_error(self.call, upstream.status_code, upstream.content)
        return upstream if withheld is None else self.like(upstream, content=withheld.body)

    def like(self, upstream: Any, **content: Any) -> Any:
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

    def whole(self, upstream: Any) -> Any:
        self.raise_if_blocked()
        if self.body.replacement is not None:
            return self.own(self.body.replacement)
        return self.like(upstream, content=self.body.take())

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
    dropped = (*_STALE_HEADERS, "x-guardrail-id", "x-guardrail-action")
    return [(name, value) for name, value in headers.multi_items() if name not in dropped]


def _send(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
    passage = _Passage(client, request)
    if passage.takes_text:
        request.read()
    if (own := wait(passage.check_request())) is not None:
        return own
    if not passage.gives_text:
        return client.inner.send(passage.request, stream=stream, **options)
    upstream = client.inner.send(passage.request, stream=True, **options)
    body = passage.body
    chunks = upstream.iter_bytes()

    def read(until: Callable[[], object]) -> None:
        try:
            while passage.reading and (chunk := next(chunks, None)) is not None:
                wait(body.feed(chunk))
                if until():
                    return
            if body.ended:  # reading the body's end keeps the connection
                next(chunks, None)
        except client.httpx.TransportError as error:
            if not body.is_stream:
                raise
            body.broken_by = None if body.blocked or body.ended else error
        upstream.close()
        wait(body.finish())

    def rest() -> Iterator[bytes]:
        while not body.finished:
            yield body.take()
            read(until=lambda: body.has_output and passage.reading)
        passage.raise_if_blocked()
        yield body.take()
        passage.raise_if_broken()

    try:
        if not upstream.is_success:
            upstream.read()
            return wait(passage.error(upstream))
        read(until=lambda: stream and passage.speaking)
    except BaseException:
        upstream.close()
        raise
    if body.finished and body.broken_by is None:
        return passage.whole(upstream)
    response = passage.like(upstream, stream=_streams(client.httpx)[0](rest(), upstream, body))
    if not stream:
        response.read()
    return response


async def _asend(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
    passage = _Passage(client, request)
    if passage.takes_text:
        await request.aread()
    if (own := await awaited(passage.check_request())) is not None:
        return own
    if not passage.gives_text:
        return await client.inner.send(passage.request, stream=stream, **options)
    upstream = await client.inner.send(passage.request, stream=True, **options)
    body = passage.body
    chunks = upstream.aiter_bytes()

    async def read(until: Callable[[], object]) -> None:
        try:
            while passage.reading and (chunk := await anext(chunks, None)) is not None:
                await awaited(body.feed(chunk))
                if until():
                    return
            if body.ended:
                await anext(chunks, None)
        except client.httpx.TransportError as error:
            if not body.is_stream:
                raise
            body.broken_by = None if body.blocked or body.ended else error
        await upstream.aclose()
        await awaited(body.finish())

    async def rest() -> AsyncIterator[bytes]:
        while not body.finished:
            yield body.take()
            await read(until=lambda: body.has_output and passage.reading)
        passage.raise_if_blocked()
        yield body.take()
        passage.raise_if_broken()

    try:
        if not upstream.is_success:
            await upstream.aread()
            return await awaited(passage.error(upstream))
        await read(until=lambda: stream and passage.speaking)
    except BaseException:
        await upstream.aclose()
        raise
    if body.finished and body.broken_by is None:
        return passage.whole(upstream)
    response = passage.like(upstream, stream=_streams(client.httpx)[1](rest(), upstream, body))
    if not stream:
        await response.aread()
    return response


@cache
def _streams(httpx: Any) -> tuple[Any, ...]:
    class Body:
        def __init__(self, chunks: Any, upstream: Any, body: http.BodyGuard) -> None:
            self._chunks = chunks
            self._upstream = upstream
            self._body = body

        def __iter__(self) -> Any:
            return self._chunks

        def __aiter__(self) -> Any:
            return self._chunks

        def close(self) -> None:
            self._body.abandon()
            self._upstream.close()

        async def aclose(self) -> None:
            self._body.abandon()
            await self._upstream.aclose()

    return tuple(
        type("Guarded", (Body, kind), {}) for kind in (httpx.SyncByteStream, httpx.AsyncByteStream)
    )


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
