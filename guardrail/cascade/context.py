"""Who a check is for."""

from dataclasses import dataclass

from opentelemetry.context import Context

from guardrail.config.judges import BudgetConfig


@dataclass(frozen=True, slots=True)
class CallContext:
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
    """The caller paces itself, so it waits for busy judges and is not refused."""
