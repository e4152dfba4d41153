"""`serve run guardrail_adapters.ray.application:build config=guardrail.yaml`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from guardrail import ConfigError
from guardrail._runtime.extras import needs_extra
from guardrail.config.guard import Config
from guardrail.config.loading import load_config
from guardrail.config.proxy import UpstreamConfig
from guardrail.config.values import Url
from guardrail_adapters.proxy.policies import watch_policies
from guardrail_policies.files.documents import validate_values

with needs_extra("ray", "the Ray Serve application"):
    from ray import serve

    from guardrail_adapters.ray.encoder import EncoderReplica
    from guardrail_adapters.ray.ingress import ProxyReplica
    from guardrail_adapters.ray.resources import wanted_by

# Serve holds back what is past a replica's limit, so ours must be met first: they answer 429.
_SPARE_REQUESTS = 64
_MOST_READS = 4_096


class _Arguments(BaseModel):
    """Not strict, since `serve run` gives every value as text."""

    model_config = ConfigDict(extra="forbid")

    config: Path | None = None
    upstream: Url | None = None
    proxy_replicas: int = Field(default=1, ge=1)
    encoder_replicas: int = Field(default=1, ge=1)
    allow_unauthenticated: bool = False


def build(args: dict[str, Any]) -> serve.Application:
    """The proxy as a Ray Serve application, with deployments named `proxy` and `encoder`.

    `args` may hold `config`, `upstream`, `proxy_replicas`, `encoder_replicas` and
    `allow_unauthenticated`.

    Example:
        serve.run(build({"config": "guardrail.yaml", "proxy_replicas": 2}))
    """
    arguments = validate_values(_Arguments, args, "the application's arguments")
    config = _checked_config(arguments)
    drain_seconds = config.proxy.drain_seconds
    encoder = None
    if config.encoder.model != "none":
        encoder = serve.deployment(
            EncoderReplica,
            name="encoder",
            num_replicas=arguments.encoder_replicas,
            ray_actor_options=wanted_by(config.encoder),
            max_ongoing_requests=_MOST_READS,
            graceful_shutdown_timeout_s=drain_seconds,
            logging_config={"enable_access_log": False},
        ).bind(config.encoder)
    return serve.deployment(
        ProxyReplica,
        name="proxy",
        num_replicas=arguments.proxy_replicas,
        max_ongoing_requests=config.proxy.max_open_requests + _SPARE_REQUESTS,
        graceful_shutdown_timeout_s=drain_seconds,
        logging_config={"enable_access_log": False},
    ).bind(config, encoder)


def _checked_config(arguments: _Arguments) -> Config:
    """A mistake is reported here, before Serve starts replicas that fail on it again and again."""
    config = load_config(arguments.config.absolute()) if arguments.config else Config()
    if arguments.upstream:
        config = config.with_upstream(UpstreamConfig(url=arguments.upstream))
    if not config.proxy.upstreams:
        raise ConfigError("name an upstream with upstream=URL, or under proxy.upstreams")
    if not (config.proxy.needs_key or arguments.allow_unauthenticated):
        raise ConfigError(
            "Ray Serve may be open to other machines: set proxy.api_keys_env or proxy.keys in the "
            "config, or pass allow_unauthenticated=true"
        )
    watch_policies(config)
    return config
