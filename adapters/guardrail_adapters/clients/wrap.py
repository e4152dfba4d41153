"""`wrap`: one line between a program and its model."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from guardrail import ConfigError, Guard
from guardrail_adapters.clients.settings import BlockedError, GivenContext, OnBlock, Settings
from guardrail_adapters.traffic.call import OnDecision

Client = TypeVar("Client")

_SDK_ERRORS = {"openai": "OpenAIError", "anthropic": "AnthropicError"}
_NO_WEBSOCKET = "unguarded://a-wrapped-client-cannot-check-websockets"


def wrap(
    client: Client,
    guard: Guard,
    *,
    on_block: OnBlock = "refusal",
    on_decision: OnDecision | None = None,
    allow_routes: Sequence[str] = (),
    context: GivenContext = None,
) -> Client:
    """A guarded copy of a client. The original stays unguarded.

    It takes an OpenAI or Anthropic client, or LiteLLM's `completion` or `acompletion`.

    A blocked call gives a refusal in the API's usual shape, or raises `BlockedError` with
    `on_block="raise"`. `on_decision` is called with every decision. Routes that cannot be checked
    are refused, unless `allow_routes` names them. `context` is what your own detectors get as
    `text.context`: a mapping, or a function that is asked for one as each call begins.

    Example:
        client = wrap(OpenAI(), Guard(), context={"tenant": "acme"})
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    """
    settings = Settings(guard, on_block, on_decision, context)
    packages = {cls.__module__.partition(".")[0] for cls in type(client).__mro__}
    for package, error_name in _SDK_ERRORS.items():
        if package in packages and hasattr(client, "with_options"):
            # An SDK takes any error but its own for a lost connection, and retries it.
            own = getattr(sys.modules[package], error_name)
            settings = replace(settings, error=type("BlockedError", (BlockedError, own), {}))
            return cast(Client, _wrap_sdk(client, package, settings, tuple(allow_routes)))
    if callable(client) and getattr(client, "__name__", "") in ("completion", "acompletion"):
        from guardrail_adapters.clients.litellm_calls import wrap_completion

        return cast(Client, wrap_completion(client, settings))
    raise ConfigError(
        f"cannot wrap {type(client).__name__}: give an OpenAI or Anthropic client, or LiteLLM's "
        "completion or acompletion; for a function of your own, use @guarded"
    )


def _wrap_sdk(client: Any, package: str, settings: Settings, allowed: tuple[str, ...]) -> Any:
    from guardrail_adapters.clients.transport import guarded_http_client

    http_client = guarded_http_client(client._client, client.base_url.path, settings, allowed)
    sockets = {"websocket_base_url": _NO_WEBSOCKET} if package == "openai" else {}
    return client.with_options(http_client=http_client, **sockets)
