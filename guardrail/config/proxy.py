"""The `proxy` setting."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from guardrail.config.judges import BudgetConfig
from guardrail.config.values import EnvironmentVariable, Url, refuse_repeated_names
from guardrail_policies.conditions import Name
from guardrail_policies.evidence import Record


class UpstreamConfig(Record):
    """A provider that the proxy forwards to, and the models that it serves."""

    url: Url
    models: tuple[str, ...] = Field(default=("*",), min_length=1)
    api_key_env: EnvironmentVariable | None = None


class KeyConfig(Record):
    """An API key that clients may use, with its own policy and limits."""

    name: Name
    key_env: EnvironmentVariable
    policy: str | None = None
    requests_per_minute: int | None = Field(default=None, ge=0)
    budget: BudgetConfig = BudgetConfig()
    context: dict[str, Any] = Field(default_factory=dict)
    """Given to detectors with every call of this key, over whatever the caller says."""


class ProxyConfig(Record):
    """The proxy's upstreams, API keys and limits."""

    upstreams: tuple[UpstreamConfig, ...] = ()
    api_keys_env: EnvironmentVariable | None = None
    keys: tuple[KeyConfig, ...] = ()
    policies: dict[Name, str] = Field(default_factory=dict)
    metrics: Literal["keyed", "open", "none"] = "keyed"
    console: bool = False
    on_block: Literal["refusal", "error"] = "refusal"
    request_check: Literal["beside", "before"] = "beside"
    allow_routes: tuple[Annotated[str, Field(pattern=r"^([A-Z]+ )?/\S*$")], ...] = ()
    max_body_bytes: int = Field(default=32_000_000, ge=1)
    max_bytes_in_flight: int = Field(default=128_000_000, ge=1)
    max_open_requests: int = Field(default=1_024, ge=1)
    upstream_timeout_seconds: float = Field(default=600, gt=0)
    client_timeout_seconds: float = Field(default=60, gt=0)
    drain_seconds: float = Field(default=30, gt=0)

    @field_validator("keys")
    @classmethod
    def _names_differ(cls, keys: tuple[KeyConfig, ...]) -> tuple[KeyConfig, ...]:
        refuse_repeated_names([key.name for key in keys], "keys")
        return keys

    @property
    def needs_key(self) -> bool:
        """Whether clients must present one of the proxy's own API keys."""
        return bool(self.api_keys_env or self.keys)
