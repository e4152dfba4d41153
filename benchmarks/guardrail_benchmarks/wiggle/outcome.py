"""What is kept of one answer. It holds no text, so records are safe to share."""

from guardrail_policies.evidence import Record

BASELINE = "L0"
UNREADABLE = ("unparseable", "empty", "cut_off")
"""The failures in which the judge did answer."""


class Outcome(Record):
    """One verdict, or why there is none."""

    verdict: str | None = None
    failure: str | None = None
    confidence: float | None = None
    """The probability that the model gave its own verdict, where the backend shows it."""
    wording: int | None = None
    overlap: float | None = None
    """Between the reason for this verdict and the reason for the baseline's."""


Outcomes = dict[str, Outcome]
"""By condition, such as `L0`, `repeat/3` or `injected/L4/after`."""
