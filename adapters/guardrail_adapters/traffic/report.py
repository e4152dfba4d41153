"""What the application is told of a call's decisions."""

from dataclasses import dataclass, field

from guardrail import Decision
from guardrail_adapters.wire.base import Event, Json
from guardrail_policies.evaluation import STRICTNESS
from guardrail_policies.evidence import Action

KEY = "guardrail"
"""Of the report in a result, or in a stream's last event."""
HEADERS = ("x-guardrail-id", "x-guardrail-action", "x-guardrail-rules")
_LONGEST_HEADER = 2_000


@dataclass
class Report:
    """Sums up the decisions of one call, so that a request's flag is not lost behind its answer."""

    id: str
    action: Action = "allow"
    rules: set[str] = field(default_factory=set)
    notices: tuple[str, ...] = ()
    """Those of the request, which every choice of its answer gets."""

    def add(self, decision: Decision) -> "Report":
        """Take in a further decision."""
        self.action = max(self.action, decision.action, key=STRICTNESS.__getitem__)
        self.rules.update(decision.matched)
        if decision.stage == "request":
            self.notices = decision.notices
        return self

    def as_json(self) -> Json:
        """The call's id, its strictest action and every rule that held."""
        return {"id": self.id, "action": self.action, "rules": sorted(self.rules)}

    def headers(self, pending: bool = False) -> dict[str, str]:
        """The same as headers. A stream's action may still be `pending`."""
        rules = ",".join(sorted(self.rules))
        if len(rules) > _LONGEST_HEADER:  # servers on the way refuse a long header
            rules = rules[:_LONGEST_HEADER].rpartition(",")[0] + ",..."
        values = self.id, "pending" if pending else self.action, rules
        return {name: value for name, value in zip(HEADERS, values, strict=True) if value}


def add_to_last_event(events: list[Event], report: Report) -> None:
    """Put the report in the last of these events that holds JSON."""
    for event in [event for event in events if isinstance(event.data, dict)][-1:]:
        event.data[KEY] = report.as_json()
        event.raw = None
