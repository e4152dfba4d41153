"""Thresholds fitted to a user's own traffic, and the file that stores them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from guardrail.encoder import bounds
from guardrail.encoder.base import Encoder
from guardrail.encoder.folder import read_versioned
from guardrail.errors import ConfigError, TrainingError
from guardrail_policies.evidence import Record, Thresholds

log = logging.getLogger("guardrail.encoder")

# The models that `encoder: default` meant in earlier releases, by digest.
_FORMER_DEFAULTS = frozenset(["5dab989e28c228cf7908be015b06b66a0b3d87fb7bf9ca0fe8fdc9adde91bdb5"])

Measure = Literal["false_alarm_rate", "escalation_rate", "miss_rate"]


class Targets(Record):
    """The highest error rates that a user accepts, and how sure the bounds must be."""

    false_alarm_rate: float | None = Field(default=None, gt=0, lt=1)
    escalation_rate: float | None = Field(default=None, gt=0, lt=1)
    miss_rate: float | None = Field(default=None, gt=0, lt=1)
    confidence: float = Field(default=0.95, ge=0.5, lt=1)

    def stated(self) -> dict[Measure, float]:
        """The rates that were given."""
        return self.model_dump(exclude={"confidence"}, exclude_none=True)  # type: ignore[return-value]


class Guarantee(Record):
    """The errors counted for one target, and the upper bound on the rate that they give."""

    measure: Measure
    target: float
    rows: int
    errors: int
    upper_bound: float


class Fit(Record):
    """Fitted thresholds, with the bounds that they meet."""

    thresholds: Thresholds
    confidence: float
    guarantees: tuple[Guarantee, ...]


class Calibration(Record):
    """The content of a calibration file: thresholds fitted to one model."""

    format_version: Literal[1] = 1
    model: str
    model_digest: str
    response: Fit | None = None
    request: Fit | None = None


def apply_calibration(encoder: Encoder[Any], path: Path, is_default: bool) -> None:
    """Give the encoder the thresholds in a calibration file. Another model's is an error.

    A file for an earlier default model is only ignored, with a warning: an upgrade changes the
    default model under the user, which must not stop their guard.
    """
    calibration = read_versioned(path, Calibration)
    if is_default and calibration.model_digest in _FORMER_DEFAULTS:
        encoder.caution = (
            f"{path} is NOT applied: it was fitted to {calibration.model}, the default model of "
            f"an earlier release. {encoder.name} uses its own thresholds until you run "
            "`guardrail calibrate` again"
        )
        log.warning("%s", encoder.caution)
        return
    if calibration.model_digest != encoder.digest:
        raise ConfigError(
            f"{path} was fitted to another model ({calibration.model}, "
            f"{calibration.model_digest[:12]}); run `guardrail calibrate` for {encoder.name}"
        )
    if calibration.response:
        encoder.response_thresholds = calibration.response.thresholds
    if calibration.request:
        encoder.request_thresholds = calibration.request.thresholds


def fit_thresholds(
    benign: Sequence[float], harmful: Sequence[float], targets: Targets, current: Thresholds
) -> Fit:
    """The loosest thresholds whose bounds meet every target at once.

    False alarms set `harmful`. The miss rate, or else the escalation rate, sets `uncertain`,
    below which nothing is blocked or sent to a judge for its score.
    """
    stated = targets.stated()
    confidence = 1 - (1 - targets.confidence) / len(stated)
    limits = {
        measure: _limit(measure, harmful if measure == "miss_rate" else benign, rate, confidence)
        for measure, rate in stated.items()
    }
    catching = limits.get("miss_rate")
    sparing = limits.get("escalation_rate")
    if catching is not None and sparing is not None and catching < sparing:
        raise TrainingError(
            f"the miss rate needs a threshold of at most {catching:g} and the escalation rate one "
            f"of at least {sparing:g}; loosen one, or train on this traffic"
        )
    uncertain = next(t for t in (catching, sparing, current.uncertain) if t is not None)
    # With a miss rate alone, it must hold with no judges too, so that threshold also blocks.
    alone = catching if catching is not None else max(current.harmful, uncertain)
    block = limits.get("false_alarm_rate", alone)
    if sparing is not None:
        block = max(block, sparing)
    thresholds = Thresholds(
        uncertain=min(uncertain, block),
        harmful=block,
        confident=max(current.confident, block),
        agreement=current.agreement,
    )
    errors: dict[Measure, tuple[int, int]] = {
        "false_alarm_rate": (sum(s >= thresholds.harmful for s in benign), len(benign)),
        "escalation_rate": (sum(s >= thresholds.uncertain for s in benign), len(benign)),
        "miss_rate": (sum(s < thresholds.uncertain for s in harmful), len(harmful)),
    }
    guarantees = tuple(
        Guarantee(
            measure=measure,
            target=rate,
            errors=errors[measure][0],
            rows=errors[measure][1],
            upper_bound=bounds.upper_bound(*errors[measure], confidence),
        )
        for measure, rate in stated.items()
    )
    return Fit(thresholds=thresholds, confidence=targets.confidence, guarantees=guarantees)


def _limit(measure: Measure, scores: Sequence[float], rate: float, confidence: float) -> float:
    kind = "harmful" if measure == "miss_rate" else "safe"
    name = measure.replace("_", " ")
    allowed = bounds.errors_allowed(len(scores), rate, confidence)
    if allowed is None:
        raise TrainingError(
            f"too few rows: showing that the {name} is at most {rate * 100:g}% takes at least "
            f"{bounds.rows_needed(rate, confidence):,} {kind} rows, and there are {len(scores):,}"
        )
    if measure == "miss_rate":
        return bounds.threshold_below(scores, allowed)
    threshold = bounds.threshold_above(scores, allowed)
    if threshold > 1:
        raise TrainingError(f"no threshold meets the {name}: too many safe rows score 1")
    return threshold
