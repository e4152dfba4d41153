"""What the backends for other people's classifiers share: labels, and plain thresholds."""

import hashlib
import math
from collections.abc import Mapping, Sequence

from guardrail.config.encoder import EncoderConfig
from guardrail.encoder.base import Encoder, Piece, WindowScore
from guardrail_policies.evidence import Thresholds

_UNCALIBRATED = Thresholds(uncertain=0.2, harmful=0.5, confident=0.9)
_EPSILON = 1e-7


class Classifier(Encoder[Piece]):
    """The base for other people's classifiers, whose labels the configuration explains.

    They have one head, so agreement is always 1, and nothing is known of what they find unfamiliar.
    """

    def __init__(self, config: EncoderConfig) -> None:
        self.labels: Mapping[str, str] = config.labels or {}
        self.name = config.model.rstrip("/").rpartition("/")[2]
        identity = ascii([config.backend, self.name, sorted(self.labels.items())])
        self.digest = hashlib.sha256(identity.encode()).hexdigest()
        self.response_thresholds = _UNCALIBRATED
        self.request_thresholds = _UNCALIBRATED

    def window_score(
        self, names: Sequence[str], probabilities: Sequence[float], exclusive: bool
    ) -> WindowScore:
        """Turn the probabilities of the model's labels into a score for harm.

        Exclusive labels add up; of independent ones, the likeliest counts.
        """
        if not all(0 <= probability <= 1 for probability in probabilities):
            raise ArithmeticError("a probability is outside 0 to 1")
        combine = sum if exclusive else max
        by_meaning: dict[str, list[float]] = {}
        for name, probability in zip(names, probabilities, strict=True):
            if self.labels[name] != "safe":
                by_meaning.setdefault(self.labels[name], []).append(probability)
        totals = {meaning: combine(found) for meaning, found in by_meaning.items()}
        harm = min(max(combine(totals.values()), _EPSILON), 1 - _EPSILON)
        return WindowScore(
            logit=math.log(harm / (1 - harm)),
            categories={name: min(1, p / harm) for name, p in totals.items() if name != "harmful"},
        )
