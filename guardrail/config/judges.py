"""The `judges` and `panel` settings."""

import re
from typing import Any, Literal, get_args

from pydantic import Field, model_validator

from guardrail.config.values import EnvironmentVariable, Url
from guardrail_policies.conditions import Name
from guardrail_policies.evidence import Record, Verdict

FormatName = Literal[
    "chat", "llama-guard", "qwen3guard", "granite-guardian", "shieldgemma", "gpt-oss-safeguard"
]
PromptName = Literal["label-1", "acceptable-1", "violation-1", "label-2", "harmless-1"]

DEFAULT_LOCAL_MODEL = "Qwen/Qwen3Guard-Gen-0.6B"


class JudgeConfig(Record):
    """One judge: a language model, how to reach it, and its limits and prices."""

    model: str = Field(min_length=1)
    name: Name = "judge"
    backend: Literal["http", "litellm", "local", "vllm"] = "http"
    base_url: Url | None = None
    api_key_env: EnvironmentVariable | None = None
    format: FormatName = "chat"
    prompt: PromptName | None = None
    controversial: Verdict = "harmful"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    options: dict[str, Any] = Field(default_factory=dict)
    max_tokens: int | None = Field(default=None, ge=1)
    max_characters: int = Field(default=24_000, ge=1_000)
    max_packets: int = Field(default=64, ge=1, le=1_000)
    max_concurrent: int = Field(default=32, ge=1)
    usd_per_million_input_tokens: float | None = Field(default=None, ge=0)
    usd_per_million_output_tokens: float | None = Field(default=None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, value: Any) -> Any:
        value = _from_shorthand(value) if isinstance(value, str) else value
        if not isinstance(value, dict):
            return value
        if value.get("backend") in ("local", "vllm"):
            value = {"model": DEFAULT_LOCAL_MODEL, **value}
        model = str(value.get("model", ""))
        name = re.sub(r"[^A-Za-z0-9_.]+", "-", model.rstrip("/").rpartition("/")[2]).strip("-_.")
        return {"name": name[:100] or "judge", "format": _format_named_in(model), **value}

    @model_validator(mode="after")
    def _fits_backend(self) -> "JudgeConfig":
        in_process = self.backend in ("local", "vllm")
        if self.backend == "http" and not self.base_url:
            raise ValueError("give base_url, or a backend: litellm, local or vllm")
        if in_process and (self.base_url or self.api_key_env):
            raise ValueError(
                f"the {self.backend} backend runs in this process; for a server, drop it"
            )
        if self.backend == "local" and self.format == "gpt-oss-safeguard":
            raise ValueError("gpt-oss-safeguard must reason first, which the local backend cannot")
        if self.prompt and self.format != "chat":
            raise ValueError("prompt is only for the chat format")
        if fixed := sorted(self.options.keys() & {"messages", "model", "stream", "n"}):
            raise ValueError(f"options cannot set {fixed[0]}")
        return self

    @property
    def is_priced(self) -> bool:
        """Whether the config gives a price for this judge's tokens."""
        prices = self.usd_per_million_input_tokens, self.usd_per_million_output_tokens
        return prices != (None, None)

    def price(self, input_tokens: int, output_tokens: int) -> float:
        """What a call with these token counts costs, in dollars."""
        return (
            input_tokens * (self.usd_per_million_input_tokens or 0)
            + output_tokens * (self.usd_per_million_output_tokens or 0)
        ) / 1e6


def _from_shorthand(text: str) -> dict[str, str]:
    if served := re.fullmatch(r"(.+?)@(https?://.+)", text):
        return {"model": served[1], "base_url": served[2]}
    backend, _, model = text.partition(":")
    if backend not in ("local", "litellm", "vllm"):
        raise ValueError("should be local, local:MODEL, litellm:MODEL, vllm:MODEL or MODEL@URL")
    return {"backend": backend} | ({"model": model} if model else {})


def _format_named_in(model: str) -> str:
    letters = re.sub("[^a-z]", "", model.lower())
    for name in get_args(FormatName):
        if name != "chat" and re.sub("[^a-z]", "", name) in letters:
            return str(name)
    return "chat"


class BudgetConfig(Record):
    """A limit on the judges' calls or dollars in each period, and what happens once it is spent."""

    calls: int | None = Field(default=None, ge=0)
    usd: float | None = Field(default=None, ge=0)
    period_seconds: float = Field(default=86_400, gt=0)
    when_spent: Literal["on_error", "encoder"] = "on_error"

    @property
    def is_limited(self) -> bool:
        """Whether any limit is set."""
        return (self.calls, self.usd) != (None, None)


class PanelConfig(Record):
    """How the judges are asked together: the quorum, the deadline, retries and the budget."""

    quorum: int | None = Field(default=None, ge=1)
    deadline_ms: float = Field(default=10_000, gt=0)
    retries: int = Field(default=2, ge=0, le=10)
    stop_early: bool = True
    batch_concurrency: int = Field(default=8, ge=1, le=1_000)
    breaker_failures: int = Field(default=5, ge=1)
    breaker_seconds: float = Field(default=10, gt=0)
    budget: BudgetConfig = BudgetConfig()
