"""Middleware for LangChain agents. Streamed tokens pass before it runs: for those, use `wrap`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage

from guardrail import Guard
from guardrail._runtime.steps import Steps, awaited, wait
from guardrail_adapters.clients.settings import GivenContext, OnBlock, Settings
from guardrail_adapters.integrations.langchain_messages import dump, restored
from guardrail_adapters.integrations.langchain_recovery import with_tool_errors
from guardrail_adapters.traffic.call import Call, OnDecision
from guardrail_adapters.traffic.report import KEY
from guardrail_adapters.wire.routes import CHAT
from guardrail_policies.languages import worded


class GuardrailMiddleware(AgentMiddleware[Any, Any]):
    """Checks each model call: what goes in, tool results included, and what comes out.

    `on_block` and `on_decision` are as for `wrap`. Your own detectors get the context of the
    agent's run as `text.context`. `context` adds to it, and wins where both have a key: it is a
    mapping, or a function that is asked for one as each model call begins.

    With `recover`, a refused tool call does not end the run. The model gets the rule's refusal as
    the tool's error, and goes on.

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
        recover: bool = False,
    ) -> None:
        super().__init__()
        self._recover = recover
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
        if not (yield from call.check_request({"messages": list(map(dump, originals))})):
            return None
        if not call.request_changed:
            return request
        cleaned = restored(originals, call.body["messages"])
        return request.override(
            messages=cleaned[len(system) :], system_message=cleaned[0] if system else None
        )

    def _answer(self, call: Call, response: ModelResponse[Any]) -> Steps[ModelResponse[Any]]:
        body = {"choices": [{"message": dump(message)} for message in response.result]}
        is_structured = response.structured_response is not None
        call.reports_on_result = False
        checked = yield from call.check_response(body, adds_notices=not is_structured)
        result = response.result
        if call.decision is not None and call.decision.blocked:
            if not self._recover or is_structured:
                return self._refusal(call)
            result = yield from with_tool_errors(call, result)
            if not result:
                return self._refusal(call)
        elif checked.changed and is_structured:
            # The object was parsed from the text before it was redacted, so it cannot be passed on.
            result = [AIMessage(worded(call.cascade.policy.refusal, None))]
            return ModelResponse(result=_reported(call, result))
        elif checked.changed:
            result = restored(result, [choice["message"] for choice in checked.body["choices"]])
        if not call.report.rules:
            return response
        return replace(response, result=_reported(call, result))

    def _refusal(self, call: Call) -> ModelResponse[Any]:
        self._settings.raise_if_asked(call)
        stopped = {"finish_reason": "content_filter"}
        refusal = AIMessage(call.refusal or "", response_metadata=stopped)
        return ModelResponse(result=_reported(call, [refusal]))


def _reported(call: Call, result: list[BaseMessage]) -> list[BaseMessage]:
    """The messages, with the call's report in the first one's metadata."""
    first, *rest = result
    metadata = {**first.response_metadata, KEY: call.report.as_json()}
    return [first.model_copy(update={"response_metadata": metadata}), *rest]
