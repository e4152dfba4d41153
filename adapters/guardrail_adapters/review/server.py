"""The review page's server, which answers only the browser that was given its address."""

import asyncio
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from guardrail.audit.labels import Review, label_for
from guardrail.errors import ConfigError, GuardrailError, InputError
from guardrail_adapters.proxy.console.page import page
from guardrail_adapters.review import views
from guardrail_adapters.review.filters import Filter
from guardrail_adapters.review.passages import PassageFinder
from guardrail_adapters.review.reviewed_log import ReviewedLog
from guardrail_adapters.rows.records import parse_json
from guardrail_policies.evidence import Record
from guardrail_policies.files.documents import validate_values

_LOOPBACK = "127.0.0.1"
_OWN_NAMES = (_LOOPBACK, "localhost")
_TOKEN_HEADER = "x-review-token"
_PRIVATE = {
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class _Labelling(Record):
    decision: str
    review: Review | None


class ReviewServer:
    """Serves one log. Handlers do not yield while they use it, so they take turns."""

    def __init__(self, log: ReviewedLog, finder: PassageFinder) -> None:
        self._log = log
        self._finder = finder
        self._token = secrets.token_urlsafe(24)

    async def serve(self, port: int, on_ready: Callable[[str], None]) -> None:
        """Serve on loopback until cancelled. `on_ready` is given the page's address."""
        try:
            listener = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise ConfigError(f"cannot listen on port {port}: {error.strerror}") from None
        app = web.Application(middlewares=[self._guarded])
        app.router.add_get("/", self._page)
        app.router.add_get("/overview", self._overview)
        app.router.add_get("/decisions", self._decisions)
        app.router.add_get("/decision", self._decision)
        app.router.add_post("/label", self._label)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            # A browser sends what follows `#` to no server, and shows it to no other site.
            on_ready(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/#{self._token}")
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        response: web.StreamResponse
        if refusal := self._refusal(request):
            response = web.json_response({"error": refusal}, status=403)
        else:
            try:
                response = await handler(request)
            except GuardrailError as error:
                response = web.json_response({"error": str(error)}, status=400)
        response.headers.update(_PRIVATE)
        return response

    def _refusal(self, request: web.Request) -> str | None:
        # Another site can point its own name at this machine, but its requests then bear that name.
        host = request.headers.get("host", "")
        if host.partition(":")[0] not in _OWN_NAMES:
            return f"the page is served only as {' or '.join(_OWN_NAMES)}"
        if request.headers.get("origin") not in (None, f"http://{host}"):
            return "other sites may not use this page"
        token = request.headers.get(_TOKEN_HEADER, "").encode(errors="replace")
        if request.path != "/" and not secrets.compare_digest(token, self._token.encode()):
            return "open the whole address that `guardrail review` printed; it differs in each run"
        return None

    async def _page(self, _: web.Request) -> web.Response:
        return page(Path(__file__).parent)

    async def _overview(self, request: web.Request) -> web.Response:
        return web.json_response(views.overview(self._log, _filter(request)))

    async def _decisions(self, request: web.Request) -> web.Response:
        wanted = _filter(request)
        before = request.query.get("before")
        if before is None:
            self._log.catch_up()
        return web.json_response(views.listing(self._log, wanted, before))

    async def _decision(self, request: web.Request) -> web.Response:
        name = request.query.get("name", "")
        return web.json_response(views.detail(self._log, name, self._finder))

    async def _label(self, request: web.Request) -> web.Response:
        body = parse_json((await request.read()).decode(errors="replace"), "the body")
        if not isinstance(body, dict):
            raise InputError("the body must be a JSON object")
        asked = validate_values(_Labelling, body, "label")
        self._log.labels.save([label_for(self._log.entry(asked.decision), asked.review)])
        return web.json_response({"review": asked.review})


def _filter(request: web.Request) -> Filter:
    given = {name: value for name, value in request.query.items() if value and name != "before"}
    return validate_values(Filter, given, "filter")
