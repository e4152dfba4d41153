"""What the heads make of one window, and how that becomes one logit."""

from collections.abc import Sequence
from dataclasses import dataclass

from guardrail.encoder.base import sigmoid
from guardrail.encoder.quantise import Floats
from guardrail.encoder.shape import FIRST_CATEGORY_LOGIT, REQUEST_LOGIT, RESPONSE_LOGIT
from guardrail.encoder.staged.folder import Scoring
from guardrail.encoder.staged.windows import Window


@dataclass(frozen=True, slots=True)
class HeadLogits:
    """The heads' logits for a window. `harm` and `asked` have one for each stage it reached."""

    ngram: float
    harm: list[float]
    asked: list[float]
    """For the request that a response answers; 0 where the request itself is judged."""
    categories: list[float]

    @classmethod
    def of(cls, window: Window, ngram: float, heads: Sequence[Floats]) -> "HeadLogits":
        """Sort the raw outputs of the heads by what they mean for this window."""
        requests = [float(head[REQUEST_LOGIT]) for head in heads]
        categories = heads[-1][FIRST_CATEGORY_LOGIT:].tolist()
        if not window.has_response:
            return cls(ngram, requests, [0.0] * len(heads), categories)
        return cls(ngram, [float(head[RESPONSE_LOGIT]) for head in heads], requests, categories)

    @property
    def last_stage(self) -> int:
        return len(self.harm) - 1

    def mixed(self, scoring: Scoring, stage: int) -> float:
        """A blend of the stage's head, counting double, the one before, and the n-gram head."""
        deep = (2 * self.harm[stage] + self.harm[max(0, stage - 1)]) / 3
        own = (1 - scoring.lexical_share) * deep + scoring.lexical_share * self.ngram
        # A harmful request raises the score, but an innocent one must not excuse its answer.
        return own + scoring.request_weight * max(0.0, self.asked[stage])

    def logit(self, scoring: Scoring, stage: int) -> float:
        """The calibrated logit of harm at a stage."""
        calibration = scoring.stages[stage]
        return calibration.scale * self.mixed(scoring, stage) + calibration.bias

    def exits(self, scoring: Scoring, stage: int) -> bool:
        """Whether the window is so plainly safe at this stage that it may skip the rest."""
        limit = scoring.stages[stage].exit_below
        return limit is not None and self.logit(scoring, stage) < limit

    def agreement(self) -> float:
        """One minus the widest gap between the probabilities of the heads that are mixed."""
        voices = [*self.harm[-2:], self.ngram]
        return 1 - (sigmoid(max(voices)) - sigmoid(min(voices)))
