"""Signals that must be known before a text goes on: in every tool result, old or new.

The history is read again with each request, so a cut passage stays cut on any worker and after a
restart. The scorer remembers recent texts, so that is seldom paid for twice.
"""

from collections.abc import Iterator, Mapping, Sequence

from guardrail._runtime.steps import Steps, wait_for
from guardrail.conversation.parts import Part
from guardrail.conversation.subject import Subject
from guardrail.encoder.queue import EncoderError
from guardrail.encoder.scorer import Scorer, Wanted
from guardrail.telemetry.metrics import waiting_in
from guardrail_policies.evidence import DetectorFailure, Reading, Signal
from guardrail_policies.known_safe import listed_as
from guardrail_policies.scanner import Match
from guardrail_policies.schema import Policy, Rule

Readings = Mapping[Part, Reading]


def read_signals(
    parts: Sequence[Part], policy: Policy, encoder: Scorer, may_refuse: bool
) -> Steps[Readings]:
    """The encoder's reading of each part, with every signal that the policy has a use for."""
    prose = [part for part in dict.fromkeys(parts) if not part.rules_only and part.text.strip()]
    prose = [part for part in prose if not listed_as(policy.known_safe, part.text, part.stage, "")]
    if not prose:
        return {}
    floor = policy.lowest_cut_score
    subjects = []
    for part in prose:
        signals: set[Signal] = {"injection", *policy.signals_at(part.stage)}
        asked = tuple(sorted(signals))
        subjects.append(Subject(part.text, stage=part.stage, signals=asked, place_floor=floor))
    wanted = Wanted(earlier_turns=len(subjects), may_refuse=may_refuse)
    with waiting_in("encoder"):
        readings = yield from wait_for(encoder.score(subjects, wanted))
    return dict(zip(prose, readings, strict=True))


def passages_to_cut(rules: Sequence[Rule], part: Part, readings: Readings) -> Iterator[Match]:
    """The places in one part that these rules cut out."""
    if part in readings:
        signal = readings[part].signals["injection"]
        for rule in rules:
            if rule.covers(part.stage):
                yield from ((rule.id, *place) for place in signal.places_from(rule.match.score))


def failures_of(rules: Sequence[Rule], error: EncoderError) -> tuple[DetectorFailure, ...]:
    """Names the rules that went without their signal."""
    return tuple(
        DetectorFailure(rule=rule.id, detector="injection", reason=str(error)) for rule in rules
    )
