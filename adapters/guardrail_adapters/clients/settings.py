"""What every wrapper shares: its settings, its error, and the way to its decision."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from guardrail import ConfigError, Decision, Guard, GuardrailError
from guardrail.guard import cascade_of
from guardrail_adapters.traffic.call import Call, OnDecision
from guardrail_adapters.traffic.factory import begin_call
from guardrail_adapters.wire.base import Format

OnBlock = Literal["refusal", "raise"]

_latest_call: ContextVar[Call | None] = ContextVar("guardrail_call", default=None)


class BlockedError(GuardrailError):
    """Raised in place of a refusal, when a wrapper has `on_block="raise"`."""

    def __init__(self, decision: Decision) -> None:
        Exception.__init__(self, decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"the {self.decision.stage} was blocked by {', '.join(self.decision.rules)}"


def last_decision() -> Decision | None:
    """The strictest decision of the latest guarded call in this thread or task.

    For a stream, it is final once the stream has been read to its end.
    """
    call = _latest_call.get()
    return call.decision if call else None


@dataclass(frozen=True)
class Settings:
    guard: Guard
    on_block: OnBlock = "refusal"
    on_decision: OnDecision | None = None
    error: type[BlockedError] = BlockedError

    def __post_init__(self) -> None:
        if not isinstance(self.guard, Guard):
            raise ConfigError(f"guard must be a Guard, not {type(self.guard).__name__}")
        if self.on_block not in ("refusal", "raise"):
            raise ConfigError(f"on_block must be 'refusal' or 'raise', not {self.on_block!r}")

    def begin(self, wire: Format) -> Call:
        call = begin_call(cascade_of(self.guard), wire, self.on_block == "raise", self.on_decision)
        _latest_call.set(call)
        return call

    def raise_if_asked(self, call: Call) -> None:
        """For a call that was blocked."""
        if self.on_block == "raise" and call.decision is not None:
            raise self.error(call.decision)
