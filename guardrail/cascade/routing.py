"""When a check is passed on from the encoder to the judges."""

from collections.abc import Sequence

from guardrail_policies.evidence import Escalation, Reading
from guardrail_policies.schema import Routing


def is_suspicious(reading: Reading) -> bool:
    """Whether the encoder's score is too high to count as plainly safe."""
    return reading.score >= reading.thresholds.uncertain and not reading.known_safe


def escalation_reasons(
    routing: Routing, readings: Sequence[Reading], multi_turn: bool, history: Sequence[Reading]
) -> tuple[Escalation, ...]:
    """The reasons to ask the judges. There are none if the encoder can decide alone.

    `history` holds readings of the earlier turns, which only `suspicious` routing gathers.
    """
    readings = [reading for reading in readings if not reading.known_safe]
    # Once one part is confidently harmful, doubt about another changes nothing.
    settled = any(r.score >= r.thresholds.confident for r in readings)
    doubtful = [] if settled else readings
    reasons: list[Escalation] = []
    if multi_turn and _routes_multi_turn(routing, [*readings, *history]):
        reasons.append("multi_turn")
    if routing.low_agreement and any(r.agreement < r.thresholds.agreement for r in doubtful):
        reasons.append("low_agreement")
    if routing.uncertain and any(map(is_suspicious, doubtful)):
        reasons.append("uncertain")
    if routing.unfamiliar and any(reading.unfamiliar for reading in readings):
        reasons.append("unfamiliar")
    return tuple(reasons)


def _routes_multi_turn(routing: Routing, readings: Sequence[Reading]) -> bool:
    if routing.multi_turn == "suspicious":
        return any(map(is_suspicious, readings))
    return routing.multi_turn == "always"
