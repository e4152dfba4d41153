"""When the encoder's word is not enough."""

from collections.abc import Sequence

from guardrail_policies.evidence import Escalation, Reading
from guardrail_policies.schema import Routing


def is_suspicious(reading: Reading) -> bool:
    return reading.score >= reading.thresholds.uncertain


def escalation_reasons(
    routing: Routing, readings: Sequence[Reading], multi_turn: bool, history: Sequence[Reading]
) -> tuple[Escalation, ...]:
    """`history` holds readings of the earlier turns, which only `suspicious` routing gathers."""
    # Once one part is confidently harmful, doubt about another changes nothing.
    settled = any(r.score >= r.thresholds.confident for r in readings)
    doubtful = [] if settled else readings
    wanted: dict[Escalation, bool] = {
        "multi_turn": multi_turn
        and (
            routing.multi_turn == "always"
            or (
                routing.multi_turn == "suspicious"
                and any(map(is_suspicious, [*readings, *history]))
            )
        ),
        "low_agreement": routing.low_agreement
        and any(r.agreement < r.thresholds.agreement for r in doubtful),
        "uncertain": routing.uncertain and any(map(is_suspicious, doubtful)),
        "unfamiliar": routing.unfamiliar and any(r.unfamiliar for r in readings),
    }
    return tuple(reason for reason, holds in wanted.items() if holds)
