"""The spans of one check.

A check moves between threads, so its spans are written once it ends, from the times that it kept.
"""

from typing import Any

from opentelemetry import trace

from guardrail.decision import Decision
from guardrail.telemetry.trail import Trail

tracer = trace.get_tracer("guardrail")


def trace_decision(decision: Decision, trail: Trail) -> None:
    """Write the span of a finished check, with children for the encoder and each judge."""
    check = tracer.start_span(
        "guardrail.check", trail.trace, start_time=trail.timeline.unix_ns(trail.timeline.start)
    )
    if check.is_recording():
        _describe(check, decision, trail)
    check.end()


def _describe(check: trace.Span, decision: Decision, trail: Trail) -> None:
    inside = trace.set_span_in_context(check)

    def child(name: str, lap: tuple[float, float], failure: str | None, **facts: Any) -> None:
        start, end = map(trail.timeline.unix_ns, lap)
        span = tracer.start_span(name, inside, attributes=_prefixed(facts), start_time=start)
        if failure:
            span.set_attribute("error.type", failure)
            span.set_status(trace.StatusCode.ERROR, failure)
        span.end(end)

    shown = ("id", "stage", "action", "status", "route", "rules", "escalation", "policy_digest")
    facts = {name: getattr(decision, name) for name in (*shown, "packet_digest")}
    shadow_action = decision.shadow.action if decision.shadow else None
    check.set_attributes(_prefixed(facts | {"key": trail.key, "shadow": shadow_action}))
    if decision.status == "degraded":
        check.set_status(trace.StatusCode.ERROR, "degraded")
    result = {"name": "guardrail", "score.label": decision.action, "score.value": decision.score}
    check.add_event("gen_ai.evaluation.result", _prefixed(result, "gen_ai.evaluation"))
    if lap := trail.timeline.laps.get("encoder"):
        scores = {"score": decision.score, "agreement": decision.agreement}
        child(
            "guardrail.encoder",
            lap,
            trail.evidence.encoder_failure,
            encoder=decision.encoder,
            **scores,
        )
    for vote in trail.evidence.votes:
        start, end = trail.timeline.laps["judges"]
        lap = start, trail.timeline.voted_at.get(vote.judge, end)
        child("guardrail.judge", lap, vote.failure, **vote.model_dump(exclude={"failure"}))


def _prefixed(facts: dict[str, Any], prefix: str = "guardrail") -> dict[str, Any]:
    return {f"{prefix}.{name}": value for name, value in facts.items() if value not in (None, ())}
