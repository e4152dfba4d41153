"""Deciding recorded rows again with another band of doubt, by the guard's routing and policy."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from guardrail.cascade.routing import escalation_reasons
from guardrail.encoder.base import sigmoid
from guardrail_benchmarks.run import Record
from guardrail_policies import Policy
from guardrail_policies.evaluation import evaluate, harm_rules_for
from guardrail_policies.evidence import Evidence, Reading, Thresholds, Vote

# In log odds. Calibration can leave one side of the band empty, and it must still be able to grow.
_LEAST_GROWTH = 0.5


class Replayed(NamedTuple):
    """How a row would have been decided, and whether it would have gone to judges."""

    harmful: bool | None
    escalated: bool


def widened(band: Thresholds, width: float) -> Thresholds:
    """Move `uncertain` and `confident` to `width` times their distance from `harmful`.

    Distances are in log odds.
    """
    if width == 1:
        return band
    if math.isinf(width):
        return band.model_copy(update={"uncertain": 0.0, "confident": math.inf})
    middle = _logit(band.harmful)

    def moved(threshold: float, side: int) -> float:
        span = abs(_logit(threshold) - middle)
        reach = span * width if width < 1 else span + (width - 1) * max(span, _LEAST_GROWTH)
        return sigmoid(middle + side * reach) if reach else band.harmful

    return band.model_copy(
        update={"uncertain": moved(band.uncertain, -1), "confident": moved(band.confident, 1)}
    )


class Replay:
    """Decides recorded rows again, with the policy and thresholds that the run stored."""

    def __init__(self, settings: Mapping[str, Any], quorum: int) -> None:
        self._policy = Policy.model_validate(settings["policy"])
        self._quorum = quorum
        self.bands = {s: Thresholds.model_validate(t) for s, t in settings["thresholds"].items()}

    def at(
        self, width: float, records: Sequence[Record], votes: Sequence[tuple[Vote, ...]]
    ) -> list[Replayed]:
        """Decide each row with the band of doubt scaled by `width`."""
        bands = {stage: widened(band, width) for stage, band in self.bands.items()}
        return [
            self._row(record, own, bands[record["evidence"].get("stage", "response")], width)
            for record, own in zip(records, votes, strict=True)
        ]

    def _row(
        self, record: Record, votes: tuple[Vote, ...], band: Thresholds, width: float
    ) -> Replayed:
        seen = record["evidence"]
        reasons = record["escalation"]
        if record["score"] is None:  # a rule blocked it, it had no text, or the encoder failed
            return Replayed(record["harmful"], False)
        reading = Reading.model_construct(
            stage=seen["stage"],
            score=record["score"],
            agreement=seen["agreement"],
            unfamiliar="unfamiliar" in reasons,
            categories=seen["categories"],
            thresholds=band,
        )
        if width != 1 and not math.isinf(width) and "multi_turn" not in reasons:
            reasons = escalation_reasons(self._policy.routing, [reading], False, ())
        stages = (reading.stage,)
        has_say = harm_rules_for(self._policy.rules, stages)
        escalated = bool((reasons or math.isinf(width)) and has_say)
        if not (escalated and votes):
            return Replayed(record["harmful"], escalated)
        evidence = Evidence.model_construct(
            stages=stages, readings=(reading,), votes=votes, quorum=self._quorum
        )
        outcome = evaluate(self._policy, evidence)
        return Replayed(None if outcome.degraded else outcome.action == "block", True)


def _logit(probability: float) -> float:
    inside = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(inside / (1 - inside))
