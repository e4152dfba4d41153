"""The seam by which the cascade gets scores: for harm, and for the signals that a policy names."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

from guardrail.conversation.subject import Subject
from guardrail_policies.evidence import Reading, Signal, Stage


@dataclass(frozen=True, slots=True)
class Wanted:
    """What a check asks of a scorer."""

    signals: Mapping[Stage, tuple[Signal, ...]] = field(default_factory=dict)
    """What to score besides harm, in the new subjects of each stage. Nothing else is computed."""
    earlier_turns: int = 0
    """How many subjects at the end are history, which the next check will ask about again."""
    may_refuse: bool = False
    """Whether a full scorer should raise `OverloadedError` rather than make the check wait."""


class Scorer(Protocol):
    """A model as the cascade sees it, in this process or in another."""

    name: str
    digest: str
    signals: tuple[Signal, ...]
    """What it can score besides harm."""

    def score(self, subjects: Sequence[Subject], wanted: Wanted) -> Future[list[Reading]]:
        """A reading for each subject. A failure is an `EncoderError`, never a low score."""

    def close(self) -> None:
        """Release its threads."""
