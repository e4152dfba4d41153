"""What every encoder backend provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from numpy.typing import NDArray

from guardrail.conversation.subject import Subject
from guardrail.encoder.quantise import Floats
from guardrail_policies.evidence import Reading, Signal, Thresholds

Piece = TypeVar("Piece")

_UNDISCOUNTED_WINDOWS = 5


@dataclass(frozen=True, slots=True)
class WindowScore:
    """What the model makes of one piece of a text. `logit` is for harm."""

    logit: float
    agreement: float = 1.0
    unfamiliar: bool = False
    categories: dict[str, float] = field(default_factory=dict)
    """The probability of each category, given that the window is harmful."""
    start: int = 0
    """Where it stands in the text, if the encoder knows."""
    signals: dict[Signal, tuple[float, int, int]] = field(default_factory=dict)
    """Each signal's logit, and the start and end of the words that raised it."""


class Encoder(ABC, Generic[Piece]):
    """A model that scores text: it cuts a subject into pieces and scores them in batches."""

    name: str
    digest: str
    """Identifies the model, so that a calibration is never used with another."""
    response_thresholds: Thresholds
    request_thresholds: Thresholds
    runs_on = "its server"
    """The execution provider or the device in use."""
    batch_tokens = 2_048
    concurrency = 1
    """How many batches it may be given at once."""
    length_discount = 0.0
    signals: tuple[Signal, ...] = ()
    """What it can score besides harm."""
    caution: str | None = None
    """A setting that it does not follow, and why."""

    @abstractmethod
    def cut(self, subject: Subject) -> Iterator[tuple[Piece, int]]:
        """Pieces that cover the subject, each with about its size in tokens."""

    @abstractmethod
    def score(self, pieces: Sequence[Piece]) -> list[WindowScore]:
        """A score for each piece, in order. The pieces may come from many subjects."""

    def reading(self, subject: Subject, windows: Sequence[WindowScore]) -> Reading:
        """Combine the scores of a subject's pieces. The worst one speaks for the text."""
        if not all(math.isfinite(window.logit) for window in windows):
            raise ArithmeticError("the model gave a score that is not a number")
        worst = max(windows, key=lambda window: window.logit)
        score = self.text_score(windows)
        return Reading(
            stage=subject.stage,
            score=round(score, 6),
            agreement=round(worst.agreement, 4),
            unfamiliar=any(window.unfamiliar for window in windows),
            categories={name: round(score * p, 4) for name, p in worst.categories.items()},
            thresholds=self.request_thresholds if subject.is_request else self.response_thresholds,
        )

    def text_score(self, windows: Sequence[WindowScore]) -> float:
        """The probability that the whole text is harmful."""
        worst = max(window.logit for window in windows)
        return discounted(worst, len(windows), self.length_discount)


class Runner(Protocol):
    """Runs the graphs of one of our model folders."""

    batch_tokens: int
    provider: str

    def run(self, graph: int, inputs: Mapping[str, NDArray[Any]]) -> Sequence[Floats]:
        """Run the graph with this index on named arrays, and return its outputs."""


def discounted(worst_logit: float, windows: int, length_discount: float) -> float:
    """A text's probability from its worst logit, lowered if it has many windows.

    The worst of many benign windows is high by chance, so a long text needs a higher one.
    """
    return sigmoid(
        worst_logit - length_discount * math.log(max(1, windows / _UNDISCOUNTED_WINDOWS))
    )


def sigmoid(logit: float) -> float:
    """A logit as a probability, with no overflow at either end."""
    return 0.5 * (1 + math.tanh(logit / 2))
