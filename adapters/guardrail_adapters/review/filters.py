"""Which decisions to show."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import field_validator, model_validator

from guardrail.audit.labels import sortable_time
from guardrail_policies.evidence import Action, Record

_AFTER_EVERY_NAME = "~"


class Kind(Record):
    """All that a filter can ask of a decision, besides its time and its label.

    Even a huge log has few kinds, so filters and totals are worked out for each kind.
    """

    stage: Literal["request", "response"]
    action: Action
    shadow_action: Action
    """The action with nothing in shadow mode."""
    rules: tuple[str, ...]
    """The rules that asked for `shadow_action`."""
    matched: tuple[str, ...]
    key: str | None
    has_text: bool


class Filter(Record):
    """A decision passes if it meets every test that is set."""

    action: Action | None = None
    shadow_action: Action | None = None
    rule: str | None = None
    key: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    label: Literal["none", "right", "wrong"] | None = None

    @field_validator("since", "until", mode="before")
    @classmethod
    def _in_utc(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        try:
            time = datetime.fromisoformat(value)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            raise ValueError("must be a time such as 2026-03-01 or 2026-03-01T14:30") from None

    @model_validator(mode="after")
    def _ordered(self) -> "Filter":
        if self.since and self.until and self.since >= self.until:
            raise ValueError("since must be earlier than until")
        return self

    def admits(self, kind: Kind) -> bool:
        """Whether decisions of this kind can pass."""
        return (
            self.action in (None, kind.action)
            and self.shadow_action in (None, kind.shadow_action)
            and self.key in (None, kind.key)
            and (self.rule is None or self.rule in kind.matched)
        )

    def name_range(self) -> tuple[str, str]:
        """The period as names of decisions: from the first, up to but without the second."""
        first = _as_name(self.since) if self.since else ""
        end = _as_name(self.until) if self.until else _AFTER_EVERY_NAME
        return first, end


def _as_name(time: datetime) -> str:
    return sortable_time(time.replace(tzinfo=None).isoformat(timespec="milliseconds"))
