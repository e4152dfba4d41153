"""What every wrapper shares: its settings, its error, and the way to its decision."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

from guardrail import ConfigError, Decision, Guard, GuardrailError
from guardrail.cascade.context import CallContext, context_values
from guardrail.guard import cascade_of
from guardrail_adapters.traffic.call import Call, OnDecision
from guardrail_adapters.traffic.factory import begin_call
from guardrail_adapters.wire.base import Format

OnBlock = Literal["refusal", "raise"]
GivenContext = Mapping[str, Any] | Callable[[], Mapping[str, Any] | None] | None
"""For detectors: a mapping, or a function that is asked for one as each call begins."""

_latest_call: ContextVar[Call | None] = ContextVar("guardrail_call", default=None)


class BlockedError(GuardrailError):
    """Raised in place of a refusal, when a wrapper has `on_block="raise"`.

    Example:
        client = wrap(OpenAI(), Guard(), on_block="raise")
        try:
            client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        except BlockedError as error:
            print(error.decision.stage, error.decision.rules)
    """

    def __init__(self, decision: Decision) -> None:
        Exception.__init__(self, decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"the {self.decision.stage} was blocked by {', '.join(self.decision.rules)}"


def last_decision() -> Decision | None:
    """The strictest decision of the latest guarded call in this thread or task.

    For a stream, it is final once the stream has been read to its end.

    Example:
        client = wrap(OpenAI(), Guard())
        client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        print(last_decision().action)
    """
    call = _latest_call.get()
    return call.decision if call else None


@dataclass(frozen=True)
class Settings:
    """The options that a wrapper was given, checked once and used for each of its calls."""

    guard: Guard
    on_block: OnBlock = "refusal"
    on_decision: OnDecision | None = None
    context: GivenContext = None
    error: type[BlockedError] = BlockedError

    def __post_init__(self) -> None:
        if not isinstance(self.guard, Guard):
            raise ConfigError(f"guard must be a Guard, not {type(self.guard).__name__}")
        if self.on_block not in ("refusal", "raise"):
            raise ConfigError(f"on_block must be 'refusal' or 'raise', not {self.on_block!r}")
        if not (
            self.context is None or callable(self.context) or isinstance(self.context, Mapping)
        ):
            kind = type(self.context).__name__
            raise ConfigError(f"context must be a mapping or a function that gives one, not {kind}")

    def begin(self, wire: Format, run_context: object = None) -> Call:
        """Start a call. `run_context` is a framework's, which `context` adds to."""
        own = context_values(self.context() if callable(self.context) else self.context)
        caller = CallContext(values_of(run_context) | own)
        as_error = self.on_block == "raise"
        call = begin_call(cascade_of(self.guard), wire, as_error, self.on_decision, caller)
        call.reports_on_result = True
        _latest_call.set(call)
        return call

    def raise_if_asked(self, call: Call) -> None:
        """Raise `BlockedError` for a call that was blocked, if `on_block` asks for that."""
        if self.on_block == "raise" and call.decision is not None:
            raise self.error(call.decision)


def values_of(run_context: object) -> dict[str, Any]:
    """An agent framework's context, which may be a mapping or any object, as detectors get it."""
    if isinstance(run_context, Mapping):
        return dict(run_context)
    if is_dataclass(run_context):
        return {each.name: getattr(run_context, each.name, None) for each in fields(run_context)}
    return dict(getattr(run_context, "__dict__", {}))
