"""The routes that only check: no upstream is called."""

import asyncio
from dataclasses import replace

from aiohttp import web

from guardrail import InputError
from guardrail._runtime.steps import awaited
from guardrail.cascade.cascade import Cascade
from guardrail.cascade.context import CallContext
from guardrail.cascade.state import new_id
from guardrail.conversation.exchange import Exchange
from guardrail_adapters.proxy import moderations
from guardrail_adapters.rows.records import MESSAGE_COLUMNS, Columns, column_name
from guardrail_adapters.traffic.report import Report
from guardrail_adapters.wire.base import Json, refuse_many_values


async def check(cascade: Cascade, caller: CallContext, body: Json) -> web.Response:
    """Answer `/v1/check` with the decision on a conversation, and its messages if they changed."""
    # The messages may be JSON inside a string, whose values the body's own limit did not count.
    for key, value in body.items():
        if isinstance(value, str) and column_name(key) in MESSAGE_COLUMNS:
            refuse_many_values(value)
    row = Columns().to_row(1, body)
    if row.error:
        raise InputError(row.error.replace("the row", "the body"))
    # Rows of data sets often have a `context` that is a text, which is not meant for detectors.
    if isinstance(body.get("context"), dict):
        caller = replace(caller, values=body["context"] | dict(caller.values))
    decision = await awaited(cascade.check(Exchange.read(row.messages), caller))
    gains_notices = bool(decision.notices) and decision.stage == "response"
    changed = decision.action in ("redact", "block") or gains_notices
    messages = await asyncio.to_thread(decision.apply, row.messages) if changed else None
    cleaned = {"messages": messages}
    headers = Report(decision.id).add(decision).headers()
    return web.json_response(decision.model_dump(mode="json") | cleaned, headers=headers)


async def moderate(cascade: Cascade, caller: CallContext, body: Json) -> web.Response:
    """Answer `/v1/moderations` with one result for each input."""
    results = []
    for content in moderations.contents(body):
        # The text could be anyone's, so it is checked as a request and as a response.
        decisions = []
        for role in ("user", "assistant"):
            exchange = Exchange.read([{"role": role, "content": content}])
            decisions.append(await awaited(cascade.check(exchange, caller)))
        worst = max(decisions, key=lambda each: (each.action != "allow", each.score or 0))
        results.append(moderations.result(worst))
    return web.json_response({"id": f"modr-{new_id()}", "model": "guardrail", "results": results})
