"""A guardrail for the LiteLLM proxy.

It uses the call hooks, because they give the whole response and let a stream be redacted.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

import litellm
from fastapi import HTTPException
from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.types.guardrails import GuardrailEventHooks
from litellm.types.llms.base import BaseLiteLLMOpenAIResponseObject

from guardrail import Guard, InputError, OverloadedError
from guardrail._runtime.steps import awaited
from guardrail.cascade.context import CallContext
from guardrail.guard import cascade_of
from guardrail_adapters.clients.litellm_calls import build_chunk, dump, rebuilt, sent_part
from guardrail_adapters.traffic.call import Call
from guardrail_adapters.traffic.factory import begin_body, begin_call
from guardrail_adapters.traffic.http import BodyGuard
from guardrail_adapters.traffic.objects import ObjectStream
from guardrail_adapters.traffic.report import Report
from guardrail_adapters.wire.base import Format, Json
from guardrail_adapters.wire.routes import ANTHROPIC, CHAT, COMPLETIONS, RESPONSES

_WIRES: dict[str, Format] = {
    "completion": CHAT,
    "acompletion": CHAT,
    "text_completion": COMPLETIONS,
    "atext_completion": COMPLETIONS,
    "responses": RESPONSES,
    "aresponses": RESPONSES,
    "anthropic_messages": ANTHROPIC,
    "aanthropic_messages": ANTHROPIC,
}
# These return no generated text, or a stored response, which is checked as it comes back.
_OTHER_CALLS = frozenset([
    "embedding", "embeddings", "aembedding", "moderation", "amoderation", "rerank", "arerank",
    "aget_responses", "adelete_responses", "acancel_responses",
])  # fmt: skip
_MOST_OPEN_CALLS = 10_000


class Guardrail(CustomGuardrail):  # type: ignore[misc, unused-ignore]
    """Checks the requests, responses and streams that pass through a LiteLLM proxy.

    `guardrail_config` is the path of a guardrail.yaml. Kinds of call that cannot be checked are
    refused, unless `allow_call_types` names them.

    Example:
        # In LiteLLM's config.yaml
        guardrails:
          - guardrail_name: guardrail
            litellm_params:
              guardrail: guardrail_adapters.integrations.litellm.Guardrail
              mode: [pre_call, post_call]
              default_on: true
              guardrail_config: guardrail.yaml
    """

    def __init__(
        self,
        guardrail_config: str | None = None,
        allow_call_types: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self._reports: dict[object, Report] = {}
        """Of requests on which a rule held, until their answers come."""
        self._other_calls = _OTHER_CALLS.union(allow_call_types)
        self.guard = Guard.from_file(guardrail_config) if guardrail_config else Guard()

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: Json, call_type: Any
    ) -> Json:
        """Redact a request before it is sent, or refuse it with an HTTP error."""
        kind = str(getattr(call_type, "value", call_type))
        wire = _WIRES.get(kind)
        if wire is None and kind not in self._other_calls:
            problem = f"{kind} calls cannot be checked; allow_call_types can let them pass"
            raise HTTPException(403, {"error": problem})
        call = begin_call(cascade_of(self.guard), wire or CHAT, caller=_caller(data))
        try:
            admitted = await awaited(
                call.check_request(sent_part(data), as_conversation=wire is not None)
            )
        except (InputError, OverloadedError) as error:
            status = 429 if isinstance(error, OverloadedError) else 400
            raise HTTPException(status, {"error": str(error)}) from None
        if not admitted:
            raise HTTPException(400, {"error": call.refusal, "code": "content_filter"})
        if call.request_changed:
            data.update(call.body)
        if call.report.rules and (call_id := data.get("litellm_call_id")):
            self._reports[call_id] = call.report
            if len(self._reports) > _MOST_OPEN_CALLS:
                del self._reports[next(iter(self._reports))]
        return data

    async def async_post_call_success_hook(
        self, data: Json, user_api_key_dict: Any, response: Any
    ) -> Any:
        """Redact a whole response, or put a refusal in its place."""
        readable = isinstance(response, dict) or hasattr(response, "model_dump_json")
        body = dump(response) if readable else {}
        if body.keys().isdisjoint(("choices", "output", "content")):  # such as embeddings
            return response
        checked = await awaited(self._answering(data).check_response(body))
        return rebuilt(response, checked.body) if checked.changed else response

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: Any, request_data: Json
    ) -> AsyncGenerator[Any, None]:
        """Yield what may be delivered of a streamed response."""
        chunks = aiter(response)
        if self.should_run_guardrail(request_data, GuardrailEventHooks.post_call):
            chunks = self._guarded(chunks, self._answering(request_data))
        async for chunk in chunks:
            yield chunk

    async def _guarded(self, chunks: AsyncIterator[Any], call: Call) -> AsyncIterator[Any]:
        first = await anext(chunks, None)
        if first is None:
            return
        again = _with_first(first, chunks)
        if isinstance(first, bytes | str):  # Anthropic's events come as they were on the wire
            guarded = _over_bytes(begin_body(call), again)
        else:
            guarded = ObjectStream(call, dump, _build, lambda _: None).over_async(again)
        async for chunk in guarded:
            yield chunk

    def _answering(self, data: Json) -> Call:
        body = sent_part(data)
        wire: Format = RESPONSES
        if "messages" in body:
            wire = CHAT
        elif isinstance(body.get("prompt"), str | list):
            wire = COMPLETIONS
        call = begin_call(cascade_of(self.guard), wire, caller=_caller(data))
        call.assume(body)
        if of_request := self._reports.pop(data.get("litellm_call_id"), None):
            call.report = replace(of_request, id=call.id)
        call.reports_on_result = True
        return call


def _caller(data: Json) -> CallContext:
    """`guardrail_context` in the request's metadata, and over that in its team's and its key's."""
    values: Json = {}
    holders = [data.get("metadata"), data.get("litellm_metadata")]
    # LiteLLM fills one of the two, by the route, and the other is all the caller's.
    own = holders[1] if isinstance(holders[1], dict) else holders[0]
    if isinstance(own, dict):
        holders += [own.get("user_api_key_team_metadata"), own.get("user_api_key_metadata")]
    for holder in holders:
        if isinstance(holder, dict) and isinstance(holder.get("guardrail_context"), dict):
            values |= holder["guardrail_context"]
    return CallContext(values)


def _build(data: Json) -> Any:
    if data.get("object") == "text_completion":
        return litellm.TextCompletionResponse(**data)
    if "choices" in data:
        return build_chunk(data)
    return BaseLiteLLMOpenAIResponseObject(**data)


async def _with_first(first: Any, rest: AsyncIterator[Any]) -> AsyncIterator[Any]:
    yield first
    async for chunk in rest:
        yield chunk


async def _over_bytes(body: BodyGuard, chunks: AsyncIterator[bytes | str]) -> AsyncIterator[bytes]:
    try:
        async for chunk in chunks:
            await awaited(body.feed(chunk.encode() if isinstance(chunk, str) else chunk))
            if body.has_output:
                yield body.take()
            if body.has_read_enough:
                break
        await awaited(body.finish())
    finally:
        body.abandon()
    yield body.take()
    if body.broken_by is not None:
        raise body.broken_by
