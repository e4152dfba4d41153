"""The `encoder` setting."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from guardrail.config.values import EnvironmentVariable, Url
from guardrail_policies.conditions import Category
from guardrail_policies.evidence import Record

_SERVING_QUEUE_SECONDS = 5.0


class EncoderConfig(Record):
    """Which model scores every text, where it runs, and how much work may wait for it."""

    model: str = Field(default="default", min_length=1)
    backend: Literal["onnx", "torch", "vllm"] = "onnx"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int | None = Field(default=None, ge=1, le=256)
    calibration: str | None = None
    early_exit: bool = True
    queue_characters: int = Field(default=16_000_000, ge=1)
    queue_seconds: float | None = Field(default=None, gt=0)
    labels: dict[str, Literal["safe", "harmful"] | Category] | None = None
    base_url: Url | None = None
    api_key_env: EnvironmentVariable | None = None
    window_characters: int = Field(default=1_000, ge=100)
    timeout_ms: float = Field(default=10_000, gt=0)

    def for_serving(self) -> "EncoderConfig":
        """A copy for the proxy, in which `queue_seconds` has a default.

        A proxy sheds load unasked. A program's checks wait their turn unless it sets a limit.
        """
        return self.model_copy(
            update={"queue_seconds": self.queue_seconds or _SERVING_QUEUE_SECONDS}
        )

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
