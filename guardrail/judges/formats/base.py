"""What a judge is sent, and what its answer means."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from guardrail.judges.packet import Packet
from guardrail.storage.verdicts.answer import Answer
from guardrail_policies.evidence import Verdict

ChatMessages = list[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Prompt:
    """The messages to send to a judge, and the shape that its answer should have."""

    messages: ChatMessages
    max_tokens: int
    labels: Mapping[str, Verdict] = field(default_factory=dict)
    """The words that can follow `lead`, by which a verdict is read from token probabilities."""
    lead: str = ""
    tail: str = ""
    """What closes the answer after its label."""
    choices: tuple[str, ...] = ()
    """Every answer allowed, where the model should be held to them."""
    template_arguments: Mapping[str, Any] = field(default_factory=dict)

    def chance_of_harm(self, token_chances: Mapping[str, float]) -> float | None:
        """The probability of a harmful label, from those of the tokens that could begin it."""
        shares = {"safe": 0.0, "harmful": 0.0}
        for token, chance in token_chances.items():
            start = token.strip().lower()
            meanings = {
                verdict
                for label, verdict in self.labels.items()
                if label.strip().lower().startswith(start)
            }
            if start and len(meanings) == 1:
                shares[meanings.pop()] += chance
        total = sum(shares.values())
        return round(shares["harmful"] / total, 4) if total > 0 else None


class Format(ABC):
    """How one kind of judge model is asked, and how its answer is read."""

    version: str
    """Changes with the wording, since rewording a prompt moves its verdicts."""
    reads_rubric = False

    @abstractmethod
    def render(self, packet: Packet) -> Prompt:
        """The prompt that asks for a verdict on the packet."""

    @abstractmethod
    def parse(self, text: str) -> Answer | None:
        """The verdict in a judge's reply, or None for anything but a clear one."""
