"""Guarding LiteLLM's `completion` and `acompletion`."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import litellm

from guardrail._runtime.steps import Steps, awaited, wait
from guardrail.conversation.editing import thawed
from guardrail.conversation.exchange import as_mapping, refuse_unwieldy
from guardrail_adapters.clients.settings import Settings
from guardrail_adapters.traffic.call import Call
from guardrail_adapters.traffic.objects import ObjectStream
from guardrail_adapters.wire.base import Json
from guardrail_adapters.wire.routes import CHAT

# LiteLLM mixes what it sends with its own settings and keys, so what is sent is picked out.
_SENT = (
    "model", "messages", "input", "prompt", "suffix", "instructions", "system", "tools",
    "functions", "prediction", "stop", "user", "extra_body", "n", "stream", "stream_options",
    "previous_response_id", "conversation", "query", "documents", "text",
)  # fmt: skip


def sent_part(arguments: Mapping[str, Any]) -> Json:
    """A copy of those of LiteLLM's arguments that go to the provider and may hold text."""
    body = {key: arguments[key] for key in _SENT if arguments.get(key) is not None}
    if isinstance(arguments.get("response_format"), dict):
        body["response_format"] = arguments["response_format"]
    for key in ("messages", "input"):
        if isinstance(body.get(key), list):
            body[key] = list(map(as_mapping, body[key]))
    refuse_unwieldy(body, "the request")
    copy: Json = thawed(body)
    return copy


def dump(response: Any) -> Json:
    """A LiteLLM response or chunk as plain data, which may be edited."""
    if isinstance(response, dict):
        return dict(thawed(response))
    return dict(json.loads(response.model_dump_json(exclude_none=True, warnings=False)))


def rebuilt(original: Any, body: Json) -> Any:
    """A response of the original's type, whose hidden fields keep its cost but not its text."""
    if isinstance(original, dict):
        return body
    response = type(original)(**body)
    hidden = getattr(original, "_hidden_params", {})
    response._hidden_params = {
        key: value for key, value in hidden.items() if key != "original_response"
    }
    return response


def build_chunk(data: Json) -> Any:
    """Turn plain data back into a chunk of a LiteLLM chat stream."""
    return litellm.ModelResponseStream(**data)


class _GuardedStream(litellm.CustomStreamWrapper):  # type: ignore[misc, unused-ignore]
    def __init__(self, chunks: Any, original: Any = None) -> None:
        self._chunks = chunks
        self._original = original

    def __getattr__(self, name: str) -> Any:
        if name in ("_original", "chunks", "completion_stream", "response_uptil_now"):  # unchecked
            raise AttributeError(name)
        return getattr(self._original, name)

    def __next__(self) -> Any:
        return next(self._chunks)

    async def __anext__(self) -> Any:
        return await anext(self._chunks)

    def close(self) -> None:
        self._chunks.close()

    async def aclose(self) -> None:
        await self._chunks.aclose()


def wrap_completion(function: Callable[..., Any], settings: Settings) -> Callable[..., Any]:
    """A guarded version of LiteLLM's `completion` or `acompletion`."""
    is_async = function.__name__ == "acompletion"

    def check_request(call: Call, positional: tuple[Any, ...], named: Json) -> Steps[Any]:
        """Redact `named` in place. Returns the refusal if the request is blocked."""
        if len(positional) > 2:
            raise TypeError("give every argument after model and messages by name")
        named.update(zip(("model", "messages"), positional, strict=False))
        if (yield from call.check_request(sent_part(named))):
            if call.request_changed:
                named.update(call.body)
            return None
        settings.raise_if_asked(call)
        if not named.get("stream"):
            return litellm.ModelResponse(**call.refused_response())
        events = call.refused_stream()
        chunks = [build_chunk(event.data) for event in events if isinstance(event.data, dict)]
        return _GuardedStream(_each_async(chunks) if is_async else (chunk for chunk in chunks))

    def answer(call: Call, response: Any) -> Steps[Any]:
        if not hasattr(response, "model_dump_json"):
            stream = ObjectStream(call, dump, build_chunk, settings.raise_if_asked)
            if is_async:
                return _GuardedStream(stream.over_async(response), response)
            return _GuardedStream(stream.over(response), response)
        checked = yield from call.check_response(dump(response))
        if checked.refusal is not None:
            settings.raise_if_asked(call)
        return rebuilt(response, checked.body) if checked.changed else response

    def completion(*positional: Any, **named: Any) -> Any:
        call = settings.begin(CHAT)
        refusal = wait(check_request(call, positional, named))
        if refusal is not None:
            return refusal
        return wait(answer(call, function(**named)))

    async def acompletion(*positional: Any, **named: Any) -> Any:
        call = settings.begin(CHAT)
        refusal = await awaited(check_request(call, positional, named))
        if refusal is not None:
            return refusal
        return await awaited(answer(call, await function(**named)))

    return functools.wraps(function)(acompletion if is_async else completion)


async def _each_async(items: list[Any]) -> Any:
    for item in items:
        yield item
