"""The routes that reach an upstream."""

import asyncio
from typing import Any

import aiohttp
from aiohttp import web
from opentelemetry import propagate, trace

from guardrail import ConfigError, InputError
from guardrail._runtime.steps import awaited
from guardrail.cascade.cascade import Cascade
from guardrail.cascade.context import CallContext
from guardrail.config.proxy import ProxyConfig
from guardrail_adapters.proxy import forwarding
from guardrail_adapters.proxy.bodies import Body
from guardrail_adapters.proxy.forwarding import respond
from guardrail_adapters.proxy.upstreams import Upstream, choose
from guardrail_adapters.proxy.writing import Writer
from guardrail_adapters.traffic import http
from guardrail_adapters.traffic.factory import begin_call
from guardrail_adapters.wire.base import Format, dump_json, parse_json
from guardrail_adapters.wire.routes import ANTHROPIC, Route, find_route, without_prefix

# Some gateways let a request name its own destination.
_DESTINATION_KEYS = ("api_base", "base_url")


class Gateway:
    """Checks a request, sends it to the upstream that serves its model, and checks the answer."""

    def __init__(self, config: ProxyConfig) -> None:
        if not config.upstreams:
            raise ConfigError("name an upstream with --upstream, or under proxy.upstreams")
        self._config = config
        self._upstreams = [Upstream(upstream) for upstream in config.upstreams]
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        """Close the connections to the upstreams."""
        if self._session is not None:
            await self._session.close()

    async def handle(
        self,
        request: web.BaseRequest,
        body: Body,
        writer: Writer,
        cascade: Cascade,
        caller: CallContext,
        wire: Format,
    ) -> web.StreamResponse:
        """Forward one request, or answer 403 if its route cannot be checked."""
        path = without_prefix(request.rel_url.raw_path)
        route = find_route(request.method, path, self._config.allow_routes)
        if route is None:
            message = "This route cannot be checked. To pass it on, name it in proxy.allow_routes."
            return respond(http.error_reply(wire, 403, "route_not_allowed", message))
        if path == "/models" and len(self._upstreams) > 1:
            return await self._all_models(request, wire)
        return await self._forward(request, await body.read(), writer, cascade, caller, route, wire)

    async def _all_models(self, request: web.BaseRequest, wire: Format) -> web.Response:
        async def listed(upstream: Upstream) -> list[Any]:
            async with await self._send(request, upstream, b"", wire) as response:
                models = parse_json(await response.read())["data"]
            return [model for model in models if choose(self._upstreams, model["id"]) is upstream]

        lists = await asyncio.gather(*map(listed, self._upstreams), return_exceptions=True)
        answered = [models for models in lists if isinstance(models, list)]
        if not answered:
            return respond(
                http.error_reply(wire, 502, "upstream_failed", "No upstream listed models.")
            )
        data = [model for models in answered for model in models]
        return web.json_response({"object": "list", "data": data, "has_more": False})

    async def _forward(
        self,
        request: web.BaseRequest,
        raw: bytes,
        writer: Writer,
        cascade: Cascade,
        caller: CallContext,
        route: Route,
        dialect: Format,
    ) -> web.StreamResponse:
        config = self._config
        wire = dialect if route.kind == "plain" else route.wire
        as_error = config.on_block == "error" or route.blocks_by_error
        call = begin_call(cascade, wire, as_error, caller=caller)
        generates = route.kind == "generate"
        candidates = self._upstreams
        takes_text = generates or route.kind == "send"
        if takes_text:
            if not await awaited(call.screen(parse_json(raw), route.is_conversation)):
                return respond(http.refusal_reply(call, call.as_error or not generates), call)
            if any(key in call.body for key in _DESTINATION_KEYS):
                raise InputError("a request cannot choose its upstream")
            chosen = choose(self._upstreams, call.body.get("model"))
            if chosen is None:
                return respond(
                    http.error_reply(wire, 404, "model_not_found", "No upstream serves this model.")
                )
            if call.request_changed:
                raw = dump_json(call.body)
            candidates = [chosen]
        elif route.kind == "fetch" or request.method in ("GET", "DELETE"):
            raw = b""
        else:
            candidates = candidates[:1]

        async def send() -> aiohttp.ClientResponse:
            # An id does not say which upstream holds it, so each is asked in turn.
            for upstream in candidates[:-1]:
                response = await self._send(request, upstream, raw, wire)
                if response.status not in (401, 404):
                    return response
                response.release()
            return await self._send(request, candidates[-1], raw, wire)

        if (
            generates
            and call.has_models
            and config.request_check == "beside"
            and not call.request.has_effects
        ):
            response = await forwarding.send_beside_check(send, call)
        elif takes_text and not await awaited(call.judge_request(generates)):
            response = None
        else:
            response = await send()
        if response is None:
            return respond(http.refusal_reply(call, call.as_error), call)
        try:
            if response.status >= 300:
                return await forwarding.pass_error(response, call)
            if route.kind in ("send", "plain"):
                return await forwarding.pass_unchecked(writer, response)
            return await forwarding.pass_checked(writer, response, call)
        finally:
            response.release()

    async def _send(
        self, request: web.BaseRequest, upstream: Upstream, body: bytes, wire: Format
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
        azure = not anthropic and upstream.is_azure(request.rel_url, request.headers)
        headers = upstream.headers(request.headers, self._config.needs_key, anthropic, azure)
        if trace.get_current_span().get_span_context().is_valid:
            propagate.inject(headers)
        return await self._session.request(
            request.method,
            upstream.url(request.rel_url, anthropic, azure),
            headers=headers,
            data=body or None,
            allow_redirects=False,
        )
