"""The proxy's routes."""

import asyncio
import hashlib
import logging
import traceback
from typing import Any

import aiohttp
from aiohttp import web

from guardrail import ConfigError, Guard, InputError, InputTooLargeError, OverloadedError
from guardrail.config import ProxyConfig
from guardrail.credentials import read_key
from guardrail.draft import new_id
from guardrail.futures import awaited
from guardrail_adapters.proxy import forwarding, moderations
from guardrail_adapters.proxy.forwarding import respond
from guardrail_adapters.proxy.upstreams import CREDENTIAL_HEADERS, Upstream, choose
from guardrail_adapters.rows.records import Columns
from guardrail_adapters.traffic import http
from guardrail_adapters.traffic.call import Call
from guardrail_adapters.wire.base import Format, dump_json, parse_json
from guardrail_adapters.wire.routes import ANTHROPIC, CHAT, Route, find_route, without_prefix

log = logging.getLogger("guardrail.proxy")

_BODY_SECONDS = 60
# Some gateways let a request name its own destination.
_DESTINATION_KEYS = ("api_base", "base_url")


class Proxy:
    def __init__(self, guard: Guard, config: ProxyConfig) -> None:
        if not config.upstreams:
            raise ConfigError("name an upstream with --upstream, or under proxy.upstreams")
        self._guard, self._config = guard, config
        self._upstreams = [Upstream(upstream) for upstream in config.upstreams]
        keys = read_key(config.api_keys_env, "proxy").split(",") if config.api_keys_env else []
        self._key_digests = {_digest(key.strip()) for key in keys if key.strip()}
        if keys and not self._key_digests:
            raise ConfigError("proxy: the variable that api_keys_env names holds no key")
        self._session: aiohttp.ClientSession | None = None
        self.open_requests = 0
        self.draining = False

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = without_prefix(request.rel_url.raw_path)
        wire: Format = ANTHROPIC if "anthropic-version" in request.headers else CHAT
        if path in ("/healthz", "/readyz") and request.method in ("GET", "HEAD"):
            leaving = self.draining and path == "/readyz"
            state = {"status": "draining" if leaving else "ok"}
            return web.json_response(state, status=503 if leaving else 200)
        if self._key_digests and not self._has_key(request):
            return respond(
                http.error_reply(wire, 401, "invalid_api_key", "The API key is not valid.")
            )
        if self.open_requests >= self._config.max_open_requests or self.draining:
            return respond(
                http.rejection(wire, OverloadedError("The proxy is full; try again shortly."))
            )
        self.open_requests += 1
        try:
            return await self._route(request, path, wire)
        except (InputError, OverloadedError) as error:
            return respond(http.rejection(wire, error))
        except Exception as error:
            return _failure(request, wire, error)
        finally:
            self.open_requests -= 1

    def _has_key(self, request: web.BaseRequest) -> bool:
        # Digests are compared, so the time taken says nothing about a key.
        offered = (request.headers.get(name, "").rpartition(" ")[2] for name in CREDENTIAL_HEADERS)
        return not self._key_digests.isdisjoint(map(_digest, offered))

    async def _route(self, request: web.BaseRequest, path: str, wire: Format) -> web.StreamResponse:
        if request.method == "POST" and path in ("/check", "/moderations"):
            body = parse_json(await self._body(request))
            if not isinstance(body, dict):
                raise InputError("the body must be a JSON object")
            return await (self._check if path == "/check" else self._moderate)(body)
        route = find_route(request.method, path, self._config.allow_routes)
        if route is None:
            message = "This route cannot be checked. To pass it on, name it in proxy.allow_routes."
            return respond(http.error_reply(wire, 403, "route_not_allowed", message))
        if path == "/models" and len(self._upstreams) > 1:
            return await self._all_models(request, wire)
        return await self._forward(request, path, route, wire)

    async def _body(self, request: web.BaseRequest) -> bytes:
        limit = self._config.max_body_bytes
        too_large = (request.content_length or 0) > limit
        if not too_large and request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        try:
            body = bytearray(request.content.read_nowait())
            if not too_large and not request.content.at_eof():
                async with asyncio.timeout(_BODY_SECONDS):
                    while len(body) <= limit and (chunk := await request.content.readany()):
                        body += chunk
        except (TimeoutError, web.RequestPayloadError):
            raise InputError(f"the body was damaged, or took over {_BODY_SECONDS} s") from None
        if too_large or len(body) > limit:
            raise InputTooLargeError(f"the body is past the limit of {limit:,} bytes")
        return bytes(body)

    async def _check(self, body: dict[str, Any]) -> web.Response:
        row = Columns().to_row(1, body)
        if row.error:
            raise InputError(row.error.replace("the row", "the body"))
        decision = await self._guard.acheck(row.messages)
        changed = decision.action in ("redact", "block")
        cleaned = {"messages": decision.apply(row.messages) if changed else None}
        headers = {"x-guardrail-id": decision.id, "x-guardrail-action": decision.action}
        return web.json_response(decision.model_dump(mode="json") | cleaned, headers=headers)

    async def _moderate(self, body: dict[str, Any]) -> web.Response:
        results = []
        for content in moderations.contents(body):
            # The text could be anyone's, so it is checked as a request and as a response.
            both = [[{"role": role, "content": content}] for role in ("user", "assistant")]
            decisions = [await self._guard.acheck(messages) for messages in both]
            worst = max(decisions, key=lambda d: (d.action != "allow", d.score or 0))
            results.append(moderations.result(worst))
        return web.json_response(
            {"id": f"modr-{new_id()}", "model": "guardrail", "results": results}
        )

    async def _all_models(self, request: web.BaseRequest, wire: Format) -> web.Response:
        async def listed(upstream: Upstream) -> list[Any]:
            async with await self._send(request, upstream, "/models", b"", wire) as response:
                models = parse_json(await response.read())["data"]
            return [m for m in models if choose(self._upstreams, m["id"]) is upstream]

        lists = await asyncio.gather(*map(listed, self._upstreams), return_exceptions=True)
        answered = [models for models in lists if isinstance(models, list)]
        if not answered:
            return respond(
                http.error_reply(wire, 502, "upstream_failed", "No upstream listed models.")
            )
        data = [model for models in answered for model in models]
        return web.json_response({"object": "list", "data": data, "has_more": False})

    async def _forward(
        self, request: web.BaseRequest, path: str, route: Route, dialect: Format
    ) -> web.StreamResponse:
        raw, config = await self._body(request), self._config
        wire = dialect if route.kind == "plain" else route.wire
        call = Call(self._guard, wire, as_error=config.on_block == "error")
        generates, candidates = route.kind == "generate", self._upstreams
        if generates or route.kind == "send":
            if not await awaited(call.screen(parse_json(raw), route.is_conversation)):
                return respond(http.refusal_reply(call, call.as_error or not generates), call)
            if any(key in call.body for key in _DESTINATION_KEYS):
                raise InputError("a request cannot choose its upstream")
            chosen = choose(self._upstreams, call.body.get("model"))
            if chosen is None:
                return respond(
                    http.error_reply(wire, 404, "model_not_found", "No upstream serves this model.")
                )
            raw, candidates = dump_json(call.body) if call.request_changed else raw, [chosen]
        elif route.kind == "fetch" or request.method in ("GET", "DELETE"):
            raw = b""
        else:
            candidates = candidates[:1]

        async def send() -> aiohttp.ClientResponse:
            # An id does not say which upstream holds it, so each is asked in turn.
            for upstream in candidates[:-1]:
                response = await self._send(request, upstream, path, raw, wire)
                if response.status not in (401, 404):
                    return response
                response.release()
            return await self._send(request, candidates[-1], path, raw, wire)

        if (
            generates
            and call.has_models
            and config.request_check == "beside"
            and not call.request.has_effects
        ):
            response = await forwarding.send_beside_check(send, call)
        else:
            response = await send() if await awaited(call.judge_request(generates)) else None
        if response is None:
            return respond(http.refusal_reply(call, call.as_error), call)
        try:
            if response.status >= 300:
                return await forwarding.pass_error(response, call)
            if route.kind in ("send", "plain"):
                return await forwarding.pass_unchecked(request, response)
            return await forwarding.pass_checked(request, response, call)
        finally:
            response.release()

    async def _send(
        self, request: web.BaseRequest, upstream: Upstream, path: str, body: bytes, wire: Format
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(
                    sock_connect=10, sock_read=self._config.upstream_timeout_seconds
                ),
            )
        anthropic = wire is ANTHROPIC
        return await self._session.request(
            request.method,
            upstream.url(path, request.rel_url.raw_query_string, anthropic),
            headers=upstream.headers(request.headers, bool(self._key_digests), anthropic),
            data=body or None,
            allow_redirects=False,
        )


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _failure(request: web.BaseRequest, wire: Format, error: Exception) -> web.Response:
    if isinstance(error, TimeoutError):
        reply = http.error_reply(
            wire, 504, "upstream_timeout", "The upstream did not answer in time."
        )
    elif isinstance(error, aiohttp.ClientError | OSError):
        reply = http.error_reply(wire, 502, "upstream_failed", "The upstream could not be reached.")
    else:
        # The message is left out because it could quote the conversation.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("unexpected %s\n%s", type(error).__name__, frames)
        reply = http.error_reply(
            wire, 500, "guard_failed", "The guard failed, so nothing is passed."
        )
    if request.writer.output_size and request.transport is not None:
        request.transport.close()
    return web.Response(status=reply.status, body=reply.body, content_type=reply.content_type)
