"""What guardrail.yaml may say."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from guardrail.audit.config import AuditConfig
from guardrail.config_types import EnvironmentVariable, Url
from guardrail.judges.config import BudgetConfig, JudgeConfig, PanelConfig
from guardrail.store_config import StoreConfig
from guardrail_policies.documents import Document
from guardrail_policies.evidence import Record
from guardrail_policies.loading import locate_policy
from guardrail_policies.schema import Category, Name


class EncoderConfig(Record):
    model: str = Field(default="default", min_length=1)
    backend: Literal["onnx", "torch", "vllm"] = "onnx"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int | None = Field(default=None, ge=1, le=256)
    calibration: str | None = None
    early_exit: bool = True
    queue_characters: int = Field(default=16_000_000, ge=1)
    labels: dict[str, Literal["safe", "harmful"] | Category] | None = None
    base_url: Url | None = None
    api_key_env: EnvironmentVariable | None = None
    window_characters: int = Field(default=1_000, ge=100)
    timeout_ms: float = Field(default=10_000, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("is empty; write `default`, or `none` for rules only")
        return {"model": str(value)} if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _fits_backend(self) -> "EncoderConfig":
        if self.backend == "vllm" and not (self.base_url and self.labels):
            raise ValueError("the vllm backend needs base_url and labels")
        if self.backend != "vllm" and self.base_url:
            raise ValueError("base_url needs `backend: vllm`")
        if self.backend == "onnx" and self.labels:
            raise ValueError("labels needs `backend: torch` or `backend: vllm`")
        if self.labels and set(self.labels.values()) == {"safe"}:
            raise ValueError("labels must map some label to `harmful` or to a category")
        return self


class UpstreamConfig(Record):
    url: Url
    models: tuple[str, ...] = Field(default=("*",), min_length=1)
    api_key_env: EnvironmentVariable | None = None


class KeyConfig(Record):
    name: Name
    key_env: EnvironmentVariable
    policy: str | None = None
    requests_per_minute: int | None = Field(default=None, ge=0)
    budget: BudgetConfig = BudgetConfig()


class ProxyConfig(Record):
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
        _refuse_repeated_names([key.name for key in keys], "keys")
        return keys

    @property
    def needs_key(self) -> bool:
        return bool(self.api_keys_env or self.keys)


class Config(Record):
    version: Literal[1] = 1
    policy: str = "default"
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
        _refuse_repeated_names([judge.name for judge in judges], "judges")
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
        proxy = self.proxy.model_copy(update={"upstreams": (*self.proxy.upstreams, fallback)})
        return self.model_copy(update={"proxy": proxy})

    def guard_arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"version", "proxy"})


def _refuse_repeated_names(names: list[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"two {what} are named {name!r}; give each its own `name`")


def _refuse_unpriced(budget: BudgetConfig, judges: tuple[JudgeConfig, ...]) -> None:
    for judge in judges if budget.usd is not None else ():
        if judge.backend == "http" and not judge.is_priced:
            raise ValueError(
                f"a budget in usd needs usd_per_million_input_tokens for judge {judge.name} "
                "(0 if it is free)"
            )


def load_config(path: str | Path) -> Config:
    """Read a config file, and make the paths in it independent of the working directory."""
    document = Document(Path(path))
    config = document.validate(Config)
    folder = document.path.parent
    encoder = config.encoder
    local: dict[str, str] = {}
    named = encoder.model in ("default", "none") or encoder.backend == "vllm"
    if not named and ((folder / encoder.model).exists() or encoder.model.startswith(".")):
        local["model"] = str((folder / encoder.model).resolve())
    if encoder.calibration:
        local["calibration"] = str(folder / encoder.calibration)

    def located(policy: str, *at: str | int) -> str:
        return str(locate_policy(policy, folder, document.place(at)))

    keys = tuple(
        key.model_copy(update={"policy": located(key.policy, "proxy", "keys", index, "policy")})
        if key.policy is not None
        else key
        for index, key in enumerate(config.proxy.keys)
    )
    offered = {n: located(p, "proxy", "policies", n) for n, p in config.proxy.policies.items()}
    audit, store = config.audit, config.store
    if audit is not None:
        audit = audit.model_copy(update={"path": str((folder / audit.path).absolute())})
    if store.sqlite_file is not None:
        store = store.model_copy(update={"url": f"sqlite:{(folder / store.sqlite_file).resolve()}"})
    judges = [
        judge.model_copy(update={"model": str((folder / judge.model).resolve())})
        if judge.backend in ("local", "vllm") and (folder / judge.model).is_dir()
        else judge
        for judge in config.judges
    ]
    return config.model_copy(
        update={
            "policy": located(config.policy, "policy"),
            "encoder": encoder.model_copy(update=local),
            "judges": tuple(judges),
            "store": store,
            "audit": audit,
            "proxy": config.proxy.model_copy(update={"keys": keys, "policies": offered}),
        }
    )
