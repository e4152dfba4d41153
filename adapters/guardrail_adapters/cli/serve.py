"""`guardrail serve`."""

from typing import Annotated

import typer

from guardrail import ConfigError
from guardrail.config import UpstreamConfig
from guardrail_adapters.cli import options
from guardrail_adapters.cli.terminal import note
from guardrail_adapters.proxy.child import READY
from guardrail_policies.documents import validate_values


def serve(
    upstream: Annotated[
        str | None,
        typer.Option(help="An SDK's base URL, for models that the config does not route."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65_535)] = 8080,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs API keys.")
    ] = "127.0.0.1",
    config: options.ConfigFile = None,
    judge: options.Judges = None,
    allow_unauthenticated: Annotated[
        bool,
        typer.Option("--allow-unauthenticated", help="Listen on any address without API keys."),
    ] = False,
) -> None:
    """Run a guarding proxy in front of an OpenAI-compatible or Anthropic API."""
    from guardrail_adapters.proxy import server

    whole = options.load_settings(config, judge)
    settings = whole.proxy
    if upstream is not None:
        fallback = validate_values(UpstreamConfig, {"url": upstream}, "--upstream")
        settings = settings.model_copy(update={"upstreams": (*settings.upstreams, fallback)})
    if not (server.is_loopback(host) or settings.api_keys_env or allow_unauthenticated):
        raise ConfigError(
            f"{host} is open to other machines: set proxy.api_keys_env in the config, "
            "or pass --allow-unauthenticated"
        )
    with options.open_guard(whole) as guard:
        server.serve(guard, settings, host, port, lambda url: note(f"{READY}{url}/v1"))
