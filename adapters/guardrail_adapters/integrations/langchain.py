"""Middleware for LangChain agents. Streamed tokens pass before it runs: for those, use `wrap`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from guardrail import Guard
from guardrail._runtime.steps import Steps, awaited, wait
from guardrail.conversation.editing import thawed
from guardrail_adapters.clients.settings import GivenContext, OnBlock, Settings
from guardrail_adapters.traffic.call import Call, OnDecision
from guardrail_adapters.wire.base import Json
from guardrail_adapters.wire.routes import CHAT
from guardrail_adapters.wire.tokens import scrub_tokens

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


class GuardrailMiddleware(AgentMiddleware[Any, Any]):
    """Checks each model call: what goes in, tool results included, and what comes out.

    `on_block` and `on_decision` are as for `wrap`. Your own detectors get the context of the
    agent's run as `text.context`. `context` adds to it, and wins where both have a key: it is a
    mapping, or a function that is asked for one as each model call begins.

    Example:
        middleware = GuardrailMiddleware(Guard(), context={"tenant": "acme"})
        agent = create_agent("openai:gpt-4o-mini", tools, middleware=[middleware])
    """

    def __init__(
        self,
        guard: Guard,
        *,
        on_block: OnBlock = "refusal",
        on_decision: OnDecision | None = None,
        context: GivenContext = None,
    ) -> None:
        super().__init__()
        self._settings = Settings(guard, on_block, on_decision, context)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Check the request, call the model unless it is blocked, and check the answer."""
        call = self._settings.begin(CHAT, getattr(request.runtime, "context", None))
        cleaned = wait(self._admit(call, request))
        if cleaned is None:
            return self._refusal(call)
        return wait(self._answer(call, handler(cleaned)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        """The same as `wrap_model_call`, for an asynchronous run."""
        call = self._settings.begin(CHAT, getattr(request.runtime, "context", None))
        cleaned = await awaited(self._admit(call, request))
        if cleaned is None:
            return self._refusal(call)
        return await awaited(self._answer(call, await handler(cleaned)))

    def _admit(self, call: Call, request: ModelRequest[Any]) -> Steps[ModelRequest[Any] | None]:
        system = [request.system_message] if request.system_message else []
        originals = [*system, *request.messages]
        if not (yield from call.check_request({"messages": list(map(_dump, originals))})):
            return None
        if not call.request_changed:
            return request
        cleaned = _restored(originals, call.body["messages"])
        return request.override(
            messages=cleaned[len(system) :], system_message=cleaned[0] if system else None
        )

    def _answer(self, call: Call, response: ModelResponse[Any]) -> Steps[ModelResponse[Any]]:
        body = {"choices": [{"message": _dump(message)} for message in response.result]}
        checked = yield from call.check_response(body)
        if call.decision is not None and call.decision.blocked:
            return self._refusal(call)
        if not checked.changed:
            return response
        if response.structured_response is not None:
            # The object was parsed from the text before it was redacted, so it cannot be passed on.
            return ModelResponse(result=[AIMessage(self._settings.guard.policy.refusal)])
        messages = [choice["message"] for choice in checked.body["choices"]]
        return ModelResponse(result=_restored(response.result, messages))

    def _refusal(self, call: Call) -> ModelResponse[Any]:
        self._settings.raise_if_asked(call)
        stopped = {"finish_reason": "content_filter"}
        return ModelResponse(result=[AIMessage(call.refusal or "", response_metadata=stopped)])


def _calls(message: BaseMessage) -> list[Json]:
    return [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]


def _dump(message: BaseMessage) -> Json:
    role = getattr(message, "role", None) or _ROLES.get(message.type, message.type)
    calls = [
        {"id": call.get("id"), "name": call["name"] or "", "arguments": call["args"]}
        for call in _calls(message)
    ]
    extra = {key: value for key, value in message.additional_kwargs.items() if key != "tool_calls"}
    if isinstance(message, ToolMessage):
        extra["tool_call_id"] = message.tool_call_id
    plain: Json = thawed({**extra, "role": role, "content": message.content, "tool_calls": calls})
    return plain


def _restored(originals: Sequence[BaseMessage], cleaned: list[Json]) -> list[Any]:
    messages = []
    for original, plain in zip(originals, cleaned, strict=True):
        extra = {key: plain[key] for key in original.additional_kwargs if key != "tool_calls"}
        metadata = thawed(original.response_metadata)
        scrub_tokens(metadata)
        changes = {
            "content": plain["content"],
            "additional_kwargs": extra,
            "response_metadata": metadata,
        }
        if isinstance(original, AIMessage):
            pairs = zip(_calls(original), plain["tool_calls"], strict=True)
            calls = [old | {"args": new["arguments"]} for old, new in pairs]
            valid = len(original.tool_calls)
            changes |= {"tool_calls": calls[:valid], "invalid_tool_calls": calls[valid:]}
        messages.append(original.model_copy(update=changes))
    return messages
