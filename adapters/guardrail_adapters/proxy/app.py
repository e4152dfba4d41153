"""The proxy's front: who is asking, whether they may, and which route answers."""

import asyncio
import math
import time
from pathlib import Path

from aiohttp import web
from opentelemetry import propagate, trace

from guardrail import InputError, OverloadedError
from guardrail._runtime.steps import awaited, wait_for
from guardrail.cascade.cascade import Cascade
from guardrail.cascade.context import CallContext
from guardrail.cascade.services import Services
from guardrail.config.guard import Config
from guardrail.storage.counters.ledger import periodic
from guardrail.telemetry import metrics
from guardrail.telemetry.spans import tracer
from guardrail_adapters.proxy import checking, prometheus
from guardrail_adapters.proxy.access import KeyLimits, Keys, context_in
from guardrail_adapters.proxy.bodies import Bodies, Body
from guardrail_adapters.proxy.console.page import page
from guardrail_adapters.proxy.console.recent import RecentDecisions
from guardrail_adapters.proxy.failures import failure_reply
from guardrail_adapters.proxy.forwarding import respond
from guardrail_adapters.proxy.gateway import Gateway
from guardrail_adapters.proxy.otlp import is_exported
from guardrail_adapters.proxy.policies import Cascades, Watched
from guardrail_adapters.proxy.writing import ClientGoneError, Writer
from guardrail_adapters.traffic import http
from guardrail_adapters.wire.base import Format, parse_json
from guardrail_adapters.wire.routes import ANTHROPIC, CHAT, without_prefix

_CONSOLE = ("/console", "/console/", "/console/recent", "/console/check")
_MINUTE = 60
_CLIENT_GONE = 499
"""The status that is counted for a response which nobody took."""


class Proxy:
    """Answers every HTTP request of one worker, within its limits on keys, rates and load."""

    def __init__(self, config: Config, watched: Watched, services: Services, folder: Path) -> None:
        """`folder` is scratch space that all workers share."""
        self._config = config.proxy
        self._policy = config.policy
        self._services = services
        self._gateway = Gateway(config.proxy)
        self._keys = Keys(config)
        self.cascades = Cascades(config, watched, services)
        self._render = None if config.proxy.metrics == "none" else prometheus.start_counting()
        self._is_traced = is_exported("TRACES")
        self._recent = RecentDecisions(folder) if config.proxy.console else None
        if self._recent is not None:
            services.logs.append(self._recent.log)
        self._bodies = Bodies(config.proxy.max_body_bytes, config.proxy.max_bytes_in_flight)
        self.open_requests = 0
        self.draining = False

    async def close(self) -> None:
        """Close the connections to the upstreams."""
        await self._gateway.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer a request: health, metrics and the console here, and the rest by its route."""
        path = without_prefix(request.rel_url.raw_path)
        wire: Format = ANTHROPIC if "anthropic-version" in request.headers else CHAT
        reads = request.method in ("GET", "HEAD")
        if reads and path == "/healthz":
            return web.json_response({"status": "ok"})
        if reads and path == "/readyz":
            return self._readiness()
        recent = self._recent if path in _CONSOLE else None
        limits = self._keys.limits_for(request.headers, from_browser=recent is not None)
        may_scrape = limits is not None or self._config.metrics == "open"
        if reads and path == "/metrics" and self._render is not None and may_scrape:
            rendered = await asyncio.to_thread(self._render)
            return web.Response(body=rendered, headers={"content-type": prometheus.CONTENT_TYPE})
        response: web.StreamResponse
        if limits is None:
            problem = "The API key is not valid."
            response = respond(http.error_reply(wire, 401, "invalid_api_key", problem))
            if recent is not None:
                response.headers["www-authenticate"] = 'Basic realm="An API key as the password"'
        elif recent is not None and reads:
            if path != "/console/recent":
                return page()
            return web.json_response(await asyncio.to_thread(recent.summary, limits.key))
        else:
            answer = self._answer_traced if self._is_traced else self._answer
            response = await answer(request, limits, wire)
        key_name = None if limits is None else limits.key
        metrics.REQUESTS.add(1, str(response.status), key_name or "")
        return response

    def _readiness(self) -> web.Response:
        logs = self._services.logs
        problems = []
        if any(each.failure for each in logs):
            problems.append("audit_failing")
        if self.cascades.has_refused_reload:
            problems.append("policy_reload_refused")
        if self._services.panel is not None and self._services.panel.is_overloaded:
            problems.append("judges_overloaded")
        if self.draining:
            status = "draining"
        elif any(each.refuses for each in logs):
            status = "refusing"
        else:
            status = "ok"
        digest = self.cascades.get(self._policy).policy_digest
        state = {"status": status, "policy_digest": digest, "problems": problems}
        return web.json_response(state, status=200 if status == "ok" else 503)

    async def _answer_traced(
        self, request: web.BaseRequest, limits: KeyLimits, wire: Format
    ) -> web.StreamResponse:
        # No path, header or exception goes into the span: each could hold a user's text.
        with tracer.start_as_current_span(
            "guardrail.request",
            propagate.extract(request.headers),
            trace.SpanKind.SERVER,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            response = await self._answer(request, limits, wire)
            span.set_attribute("http.response.status_code", response.status)
            if response.status >= 500:
                span.set_status(trace.StatusCode.ERROR)
            return response

    async def _answer(
        self, request: web.BaseRequest, limits: KeyLimits, wire: Format
    ) -> web.StreamResponse:
        if self.open_requests >= self._config.max_open_requests or self.draining:
            full = OverloadedError("The proxy is full; try again shortly.")
            return respond(http.rejection(wire, full))
        self.open_requests += 1
        writer = Writer(request, self._config.client_timeout_seconds)
        try:
            limits = limits.tightened(request.headers, self.cascades.offered)
            if not await self._within_rate(limits):
                return _rate_limited(wire)
            cascade = self.cascades.get(limits.policy, limits.added_policy, limits.fail_closed)
            caller = CallContext(
                values=context_in(request.headers) | dict(limits.context),
                key=limits.key,
                budget=limits.budget,
                needs_whole_panel=limits.fail_closed,
            )
            with self._bodies.of(request) as body:
                response = await self._route(request, body, writer, cascade, caller, wire)
            return await writer.deliver(response)
        except ClientGoneError:
            return web.Response(status=_CLIENT_GONE)
        except (InputError, OverloadedError) as error:
            return respond(http.rejection(wire, error))
        except Exception as error:
            return _failure(request, wire, error)
        finally:
            self.open_requests -= 1

    async def _within_rate(self, limits: KeyLimits) -> bool:
        if limits.requests_per_minute is None:
            return True
        charge = periodic(f"requests:{limits.key or ''}", 1, limits.requests_per_minute, _MINUTE)
        return await awaited(wait_for(self._services.ledger.charge([charge])))

    async def _route(
        self,
        request: web.BaseRequest,
        body: Body,
        writer: Writer,
        cascade: Cascade,
        caller: CallContext,
        wire: Format,
    ) -> web.StreamResponse:
        path = without_prefix(request.rel_url.raw_path)
        from_console = self._recent is not None and path == "/console/check"
        if request.method != "POST" or not (from_console or path in ("/check", "/moderations")):
            return await self._gateway.handle(request, body, writer, cascade, caller, wire)
        # A browser adds its password unasked, but lets no other site send this type.
        if from_console and request.content_type != http.JSON:
            raise InputError(f"the content type must be {http.JSON}")
        asked = parse_json(await body.read())
        if not isinstance(asked, dict):
            raise InputError("the body must be a JSON object")
        answer = checking.moderate if path == "/moderations" else checking.check
        return await answer(cascade, caller, asked)


def _rate_limited(wire: Format) -> web.Response:
    problem = "This key has made all the requests that it may in this minute."
    response = respond(http.error_reply(wire, 429, "rate_limit_exceeded", problem))
    response.headers["retry-after"] = str(math.ceil(_MINUTE - time.time() % _MINUTE))
    return response


def _failure(request: web.BaseRequest, wire: Format, error: Exception) -> web.Response:
    reply = failure_reply(wire, error)
    if request.writer.output_size and request.transport is not None:
        request.transport.close()
    return web.Response(status=reply.status, body=reply.body, content_type=reply.content_type)
