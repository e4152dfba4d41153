"""`guardrail serve`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from guardrail import ConfigError
from guardrail.config.proxy import UpstreamConfig
from guardrail_adapters.cli import options
from guardrail_adapters.cli.terminal import note
from guardrail_adapters.proxy.child import READY
from guardrail_policies.files.documents import validate_values


def serve(
    upstream: Annotated[
        str | None,
        typer.Option(help="An SDK's base URL, for models that the config does not route."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65_535)] = 8080,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs API keys.")
    ] = "127.0.0.1",
    workers: Annotated[
        int, typer.Option(min=1, max=256, help="Processes, each with its own encoder.")
    ] = 1,
    config: options.ConfigFile = None,
    judge: options.Judges = None,
    allow_unauthenticated: Annotated[
        bool,
        typer.Option("--allow-unauthenticated", help="Listen on any address without API keys."),
    ] = False,
) -> None:
    """Run a guarding proxy in front of an OpenAI-compatible or Anthropic API."""
    from guardrail_adapters.proxy import server
    from guardrail_adapters.proxy.policies import watch_policies
    from guardrail_adapters.proxy.workers import supervise

    settings = options.load_settings(config, judge)
    if upstream is not None:
        fallback = validate_values(UpstreamConfig, {"url": upstream}, "--upstream")
        settings = settings.with_upstream(fallback)
    if not (server.is_loopback(host) or settings.proxy.needs_key or allow_unauthenticated):
        raise ConfigError(
            f"{host} is open to other machines: set proxy.api_keys_env or proxy.keys in the "
            "config, or pass --allow-unauthenticated"
        )
    server.prepare_process()
    watched = watch_policies(settings)
    listeners = server.listen(host, port)
    host_in_url = f"[{host}]" if ":" in host else host
    bound_port = listeners[0].getsockname()[1]
    ready = f"{READY}http://{host_in_url}:{bound_port}/v1"
    with tempfile.TemporaryDirectory(prefix="guardrail-") as folder:
        setup = server.Setup(settings, watched, Path(folder), listeners)
        if workers == 1:
            server.serve(setup, lambda _: note(ready))
        else:
            supervise(setup, workers, lambda: note(ready))
