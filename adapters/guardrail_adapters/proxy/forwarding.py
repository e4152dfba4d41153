"""Sending one request upstream, and its checked response back."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web

from guardrail._runtime.steps import awaited
from guardrail_adapters.proxy.upstreams import returned_headers
from guardrail_adapters.proxy.writing import Writer
from guardrail_adapters.traffic import http
from guardrail_adapters.traffic.call import Call
from guardrail_adapters.traffic.factory import begin_body

Send = Callable[[], Awaitable[aiohttp.ClientResponse]]

_KEEP_ALIVE_SECONDS = 15
_MAX_ERROR_BYTES = 1_000_000


def respond(reply: http.HttpReply, call: Call | None = None) -> web.Response:
    """Turn a reply of ours into aiohttp's response, with the call's decision in its headers."""
    headers = reply.headers()
    if call is not None:
        headers |= http.decision_headers(call)
    return web.Response(status=reply.status, body=reply.body, headers=headers)


async def send_beside_check(send: Send, call: Call) -> aiohttp.ClientResponse | None:
    """Call the upstream while the models read the request. None if they block it."""
    sending = asyncio.ensure_future(send())
    try:
        if await awaited(call.judge_request()):
            return await sending
    except BaseException:
        _abandon(sending)
        raise
    _abandon(sending)
    return None


def _abandon(sending: asyncio.Future[aiohttp.ClientResponse]) -> None:
    def close(done: asyncio.Future[aiohttp.ClientResponse]) -> None:
        if not done.cancelled() and done.exception() is None:
            done.result().close()

    sending.cancel()
    sending.add_done_callback(close)


async def pass_error(upstream: aiohttp.ClientResponse, call: Call) -> web.Response:
    """Pass on an upstream's error once the rules have read it. A redirect becomes a 502."""
    if upstream.status < 400:  # a client that followed it would go round the guard
        message = "The upstream redirected; configure its final URL."
        return respond(http.error_reply(call.wire, 502, "upstream_redirect", message), call)
    body = bytearray()
    while len(body) < _MAX_ERROR_BYTES and (chunk := await upstream.content.readany()):
        body += chunk
    headers = returned_headers(upstream.headers)
    headers.update(http.decision_headers(call))
    if withheld := await awaited(http.screen_error(call, upstream.status, bytes(body))):
        body[:] = withheld.body
        headers["content-type"] = withheld.content_type
    return web.Response(status=upstream.status, body=bytes(body), headers=headers)


async def pass_unchecked(writer: Writer, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
    """Pass on, as it comes, a response that holds no generated text."""
    response = web.StreamResponse(
        status=upstream.status, headers=returned_headers(upstream.headers)
    )
    await writer.start(response)
    try:
        async for chunk in upstream.content.iter_any():
            await writer.write(response, chunk)
    except (aiohttp.ClientError, OSError):
        writer.break_off()
    return response


async def pass_checked(
    writer: Writer, upstream: aiohttp.ClientResponse, call: Call
) -> web.StreamResponse:
    """Pass on what the guard lets through of a successful response, whole or streamed."""
    body = begin_body(call)
    try:
        return await _pass_through(body, writer, upstream, call)
    finally:
        body.abandon()


async def _pass_through(
    body: http.BodyGuard, writer: Writer, upstream: aiohttp.ClientResponse, call: Call
) -> web.StreamResponse:
    headers = returned_headers(upstream.headers)
    loop = asyncio.get_running_loop()
    response: web.StreamResponse | None = None
    written_at = loop.time()
    while not (body.has_read_enough or body.ended or upstream.content.at_eof()):
        try:
            chunk = await _read(upstream, body)
        except (aiohttp.ClientError, OSError) as error:
            if not body.is_stream:
                raise
            body.broken_by = None if body.blocked else error
            break
        await awaited(body.feed(chunk))
        # A held stream still shows signs of life, so that nothing on the way times it out.
        quiet = loop.time() - written_at > _KEEP_ALIVE_SECONDS
        silent = quiet and body.is_stream and body.gives_whole_events
        whole = body.ended or body.blocked or upstream.content.at_eof()
        if response is None and not whole and (body.started or silent):
            headers.update(http.decision_headers(call, pending=True))
            response = web.StreamResponse(status=upstream.status, headers=headers)
            await writer.start(response)
        if response is None:
            continue
        output = body.take()
        if not output and silent:
            output = b": keep-alive\n\n"
        if output:
            await writer.write(response, output)
            written_at = loop.time()
    if body.has_read_enough:
        upstream.release()  # this hangs up, unless the body has come to its end
    await awaited(body.finish())
    if response is None:
        if body.replacement is not None:
            return respond(body.replacement, call)
        headers.update(http.decision_headers(call))
        if body.broken_by is None:
            await _let_finish(upstream)
            return web.Response(status=upstream.status, body=body.take(), headers=headers)
        response = web.StreamResponse(status=upstream.status, headers=headers)
        await writer.start(response)
    await writer.write(response, body.take())
    if body.broken_by is not None:
        writer.break_off()
    await _let_finish(upstream)
    return response


async def _read(upstream: aiohttp.ClientResponse, body: http.BodyGuard) -> bytes:
    if ready := upstream.content.read_nowait():
        return ready
    patience = http.USAGE_GRACE_SECONDS if body.blocked else _KEEP_ALIVE_SECONDS
    try:
        async with asyncio.timeout(patience) as timeout:
            return await upstream.content.readany()
    except TimeoutError:
        if timeout.expired():
            return b""
        raise


async def _let_finish(upstream: aiohttp.ClientResponse) -> None:
    """The body's end follows its last event closely, and reading it keeps the connection."""
    if not upstream.content.at_eof() and not upstream.closed:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(0.05):
                await upstream.content.readany()
