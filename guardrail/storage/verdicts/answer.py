"""What is kept of a judge's reply."""

from dataclasses import dataclass

from guardrail_policies.evidence import Verdict


@dataclass(frozen=True, slots=True)
class Answer:
    """A judge's verdict on one packet, with any categories that it named."""

    verdict: Verdict
    categories: tuple[str, ...] = ()
    probability: float | None = None
    """Of harm, where the backend shows it."""
