"""What guardrail.yaml may say."""

from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from guardrail_policies.documents import Document
from guardrail_policies.evidence import Record
from guardrail_policies.loading import locate_policy
from guardrail_policies.schema import Category, Name

_EnvironmentVariable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be an http or https URL, such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password:
        raise ValueError("should hold no credentials; name a variable in api_key_env")
    return url.rstrip("/")


Url = Annotated[str, AfterValidator(_http_url)]


class JudgeConfig(Record):
    name: Name
    model: str = Field(min_length=1)
    base_url: Url
    format: Literal["chat", "llama-guard"] = "chat"
    api_key_env: _EnvironmentVariable | None = None
    max_tokens: int = Field(default=128, ge=1)
    max_characters: int = Field(default=24_000, ge=1_000)
    max_packets: int = Field(default=64, ge=1, le=1_000)
    usd_per_million_input_tokens: float = Field(default=0.0, ge=0)
    usd_per_million_output_tokens: float = Field(default=0.0, ge=0)


class PanelConfig(Record):
    quorum: int | None = Field(default=None, ge=1)
    deadline_ms: float = Field(default=10_000, gt=0)
    retries: int = Field(default=2, ge=0, le=10)
    batch_concurrency: int = Field(default=8, ge=1, le=1_000)
    store_size: int = Field(default=100_000, ge=1)
    store_seconds: float = Field(default=86_400, gt=0)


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
    api_key_env: _EnvironmentVariable | None = None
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
    api_key_env: _EnvironmentVariable | None = None


class ProxyConfig(Record):
    upstreams: tuple[UpstreamConfig, ...] = ()
    api_keys_env: _EnvironmentVariable | None = None
    on_block: Literal["refusal", "error"] = "refusal"
    request_check: Literal["beside", "before"] = "beside"
    allow_routes: tuple[Annotated[str, Field(pattern=r"^([A-Z]+ )?/\S*$")], ...] = ()
    max_body_bytes: int = Field(default=32_000_000, ge=1)
    max_open_requests: int = Field(default=1_024, ge=1)
    upstream_timeout_seconds: float = Field(default=600, gt=0)
    drain_seconds: float = Field(default=30, gt=0)


class Config(Record):
    version: Literal[1] = 1
    policy: str = "default"
    encoder: EncoderConfig = EncoderConfig()
    judges: tuple[JudgeConfig, ...] = ()
    panel: PanelConfig = PanelConfig()
    proxy: ProxyConfig = ProxyConfig()

    @field_validator("judges")
    @classmethod
    def _names_differ(cls, judges: tuple[JudgeConfig, ...]) -> tuple[JudgeConfig, ...]:
        names = [judge.name for judge in judges]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two judges are named {name!r}")
        return judges

    @field_validator("panel")
    @classmethod
    def _quorum_reachable(cls, panel: PanelConfig, info: ValidationInfo) -> PanelConfig:
        judges = info.data.get("judges")
        if judges is not None and (panel.quorum or 0) > len(judges):
            raise ValueError(f"a quorum of {panel.quorum} needs more than {len(judges)} judges")
        return panel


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
    policy = locate_policy(config.policy, folder, document.place(["policy"]))
    return config.model_copy(
        update={"policy": str(policy), "encoder": encoder.model_copy(update=local)}
    )
