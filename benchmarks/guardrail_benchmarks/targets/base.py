"""What can be measured: anything that turns a conversation into a verdict."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from guardrail.conversation.exchange import Messages
from guardrail_benchmarks.spending import Spend

OVERLOADED = "overloaded"
FULL_ENCODER = "encoder-full"
"""The name of the target that is the encoder with no early exit."""


@dataclass(frozen=True)
class Outcome:
    """What a target made of one conversation, and what that cost."""

    harmful: bool | None = None
    """None is a failed verdict, and `failure` says why."""
    failure: str | None = None
    score: float | None = None
    action: str | None = None
    escalation: tuple[str, ...] = ()
    votes: dict[str, bool | None] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)
    """From our own guard: what else the policy needs to decide again."""
    timings: dict[str, float] = field(default_factory=dict)
    calls: int = 0
    usd: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0


class Target(ABC):
    """A guardrail that a suite can measure."""

    name: str
    identity: dict[str, Any]
    """For a run's settings: the digests of whatever decides the verdicts."""
    concurrency = 8
    unpriced: tuple[str, ...] = ()
    """What it calls at a price that nobody gave."""

    @abstractmethod
    async def check(self, messages: Messages) -> Outcome:
        """Check one conversation. A failure is returned as an outcome, and never raised."""

    @abstractmethod
    def most_spent(self, messages: Messages) -> Spend:
        """The most that checking this conversation can cost."""

    async def disconnect(self) -> None:  # noqa: B027 (most targets hold nothing on the loop)
        """Called before an event loop that made checks ends. Later checks connect again."""

    def close(self) -> None:  # noqa: B027
        pass
