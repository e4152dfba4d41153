"""Who a check is for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.context import Context

from guardrail.config.judges import BudgetConfig
from guardrail.conversation.exchange import Exchange
from guardrail.errors import InputError


@dataclass(frozen=True, slots=True)
class CallContext:
    """What a check knows of its caller. It is passed to each of the cascade's verbs."""

    values: Mapping[str, Any] = field(default_factory=dict)
    """The caller's own `context`. Detectors get it, and nothing records it."""
    call_id: str | None = None
    """Shared by the decisions on one call's request and response."""
    key: str | None = None
    """The name of the API key, never the key."""
    budget: BudgetConfig | None = None
    needs_whole_panel: bool = False
    """The caller has cut the budget, which must not be a way to silence a judge."""
    trace: Context | None = None
    in_path: bool = False
    """Live traffic waits for the decision."""
    in_batch: bool = False
    """The caller paces itself, so it waits for busy models and is not refused."""

    @property
    def payer(self) -> tuple[str | None, BudgetConfig] | None:
        """The key whose own budget pays for judges, if it has one."""
        return (self.key, self.budget) if self.budget else None

    def has_paid_for(self, exchange: Exchange) -> bool:
        """Whether it is a call's answer, which is already paid for, so load never refuses it."""
        return self.call_id is not None and exchange.is_response


def context_values(context: object) -> dict[str, Any]:
    """A copy of what a caller gave as `context`, which a check may outlive."""
    if context is None:
        return {}
    if not isinstance(context, Mapping):
        raise InputError(f"context must be a mapping, not {type(context).__name__}")
    return dict(context)
