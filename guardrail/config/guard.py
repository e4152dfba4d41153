"""The whole config, and the rules that span its sections."""

from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from guardrail.config.audit import AuditConfig
from guardrail.config.detectors import DetectorConfig
from guardrail.config.encoder import EncoderConfig
from guardrail.config.judges import BudgetConfig, JudgeConfig, PanelConfig
from guardrail.config.proxy import ProxyConfig, UpstreamConfig
from guardrail.config.store import StoreConfig
from guardrail.config.values import refuse_repeated_names
from guardrail_policies.conditions import Name
from guardrail_policies.evidence import Record


class Config(Record):
    """The contents of guardrail.yaml."""

    version: Literal[1] = 1
    policy: str = "default"
    detectors: dict[Name, DetectorConfig] = Field(default_factory=dict)
    encoder: EncoderConfig = EncoderConfig()
    judges: tuple[JudgeConfig, ...] = Field(default=(), max_length=15)
    panel: PanelConfig = PanelConfig()
    store: StoreConfig = StoreConfig()
    audit: AuditConfig | None = None
    shadow_queue: int = Field(default=1_000, ge=1)
    proxy: ProxyConfig = ProxyConfig()

    @field_validator("judges")
    @classmethod
    def _names_differ(cls, judges: tuple[JudgeConfig, ...]) -> tuple[JudgeConfig, ...]:
        refuse_repeated_names([judge.name for judge in judges], "judges")
        return judges

    @field_validator("panel")
    @classmethod
    def _fits_judges(cls, panel: PanelConfig, info: ValidationInfo) -> PanelConfig:
        judges = info.data.get("judges")
        if judges is not None and (panel.quorum or 0) > len(judges):
            raise ValueError(f"a quorum of {panel.quorum} needs more than {len(judges)} judges")
        _refuse_unpriced(panel.budget, judges or ())
        return panel

    @field_validator("proxy")
    @classmethod
    def _budgets_fit_judges(cls, proxy: ProxyConfig, info: ValidationInfo) -> ProxyConfig:
        for key in proxy.keys:
            _refuse_unpriced(key.budget, info.data.get("judges", ()))
        return proxy

    def with_upstream(self, fallback: UpstreamConfig) -> "Config":
        """A copy with one more upstream, which comes after those already listed."""
        proxy = self.proxy.model_copy(update={"upstreams": (*self.proxy.upstreams, fallback)})
        return self.model_copy(update={"proxy": proxy})

    def guard_arguments(self) -> dict[str, Any]:
        """These settings as keyword arguments for `Guard`."""
        return self.model_dump(exclude={"version", "proxy"})


def _refuse_unpriced(budget: BudgetConfig, judges: tuple[JudgeConfig, ...]) -> None:
    if budget.usd is None:
        return
    for judge in judges:
        if judge.backend == "http" and not judge.is_priced:
            raise ValueError(
                f"a budget in usd needs usd_per_million_input_tokens for judge {judge.name} "
                "(0 if it is free)"
            )
