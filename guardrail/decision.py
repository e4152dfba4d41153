"""The answer to a check."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from guardrail.editing import redact, thawed
from guardrail.exchange import Exchange, Messages, as_mapping
from guardrail_policies.evidence import Action, Escalation, Redaction, Vote

Coverage = Literal["checked", "context", "skipped", "failed"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Timings(_Frozen):
    """Milliseconds. Each stage includes its wait in a queue."""

    rules_ms: float = 0.0
    encoder_ms: float = 0.0
    judges_ms: float = 0.0
    total_ms: float = 0.0


class Cost(_Frozen):
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0


class Decision(_Frozen):
    """It holds no conversation text, so it is safe to log. docs/library.md lists the fields."""

    schema_version: Literal[1] = 1
    id: str
    stage: Literal["request", "response"]
    action: Action
    status: Literal["ok", "degraded"]
    route: Literal["rules", "encoder", "judges"]
    score: float | None
    agreement: float | None
    escalation: tuple[Escalation, ...]
    rules: tuple[str, ...]
    matched: tuple[str, ...]
    categories: dict[str, float]
    votes: tuple[Vote, ...]
    coverage: dict[str, Coverage]
    failures: tuple[str, ...]
    refusal: str | None
    redactions: tuple[Redaction, ...]
    policy_digest: str
    packet_digest: str | None
    encoder: str | None
    timings: Timings
    cost: Cost

    @property
    def blocked(self) -> bool:
        return self.action == "block"

    def apply(self, messages: Messages) -> list[dict[str, Any]]:
        """A copy of the checked messages that may be passed on.

        After a block, that is the refusal alone.
        """
        if self.blocked:
            return [{"role": "assistant", "content": self.refusal}]
        copy: list[dict[str, Any]] = [thawed(as_mapping(message)) for message in messages]
        if self.redactions:
            redact({"messages": copy}, Exchange.read(copy), self.redactions)
        return copy
