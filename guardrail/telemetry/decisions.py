"""What one decision adds to the metrics."""

from guardrail.decision import Decision
from guardrail.telemetry import metrics
from guardrail.telemetry.trail import Trail
from guardrail_policies.evidence import Evidence


def count_decision(decision: Decision, trail: Trail) -> None:
    """Add one decision to the metrics, with its timings, failures and votes."""
    key = trail.key or ""
    metrics.DECISIONS.add(1, decision.stage, decision.action, decision.status, decision.route, key)
    for rule in decision.matched:
        metrics.RULE_MATCHES.add(1, rule, "enforce")
    if decision.shadow is not None:
        metrics.SHADOW_DECISIONS.add(1, decision.stage, decision.shadow.action, key)
        for rule in set(decision.shadow.matched).difference(decision.matched):
            metrics.RULE_MATCHES.add(1, rule, "shadow")
    for reason in decision.escalation:
        metrics.ESCALATIONS.add(1, reason)
    metrics.DURATION.add(decision.timings.total_ms / 1000, "total")
    for step, (start, end) in trail.timeline.laps.items():
        metrics.DURATION.add(end - start, step)
    for name, cause in {(f.detector, f.reason) for f in trail.evidence.detector_failures}:
        metrics.DETECTOR_FAILURES.add(1, name, cause)
    if decision.votes or decision.rubric_votes:
        _count_votes(trail.evidence, key)


def _count_votes(evidence: Evidence, key: str) -> None:
    for vote in evidence.all_votes:
        if vote.verdict:
            metrics.VOTES.add(1, vote.judge, vote.verdict, "stored" if vote.stored else "asked")
        if vote.failure:
            metrics.JUDGE_FAILURES.add(1, vote.judge, vote.failure)
        metrics.JUDGE_TOKENS.add(vote.input_tokens, vote.judge, "input")
        metrics.JUDGE_TOKENS.add(vote.output_tokens, vote.judge, "output")
        metrics.JUDGE_COST.add(vote.cost_usd, vote.judge, key)
    harmful = [vote.verdict == "harmful" for vote in evidence.votes if vote.verdict]
    if len(set(harmful)) > 1:
        metrics.DISAGREEMENTS.add(1, "judges")
    by_encoder = any(reading.score >= reading.thresholds.harmful for reading in evidence.readings)
    if harmful and evidence.readings and by_encoder != (2 * sum(harmful) >= len(harmful)):
        metrics.DISAGREEMENTS.add(1, "encoder")
