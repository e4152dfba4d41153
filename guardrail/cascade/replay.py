"""Deriving a recorded decision again from its evidence, under its own policy or another."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from guardrail.audit.records import DecisionRecord
from guardrail.cascade.routing import escalation_reasons
from guardrail.cascade.rules import MOST_LISTED_MATCHES, FindingCap
from guardrail.decision import derived_fields
from guardrail_policies.evaluation import (
    Outcome,
    evaluate,
    harm_rules_for,
    is_settled,
    model_rules_for,
)
from guardrail_policies.evidence import Evidence, Finding
from guardrail_policies.scanner import Scanner
from guardrail_policies.schema import BLOCKED_TURN_RULE, TOOLS_RULE, Policy


def differences(record: DecisionRecord, policy: Policy) -> list[str]:
    """The fields of the record that its evidence and policy do not bear out."""
    derived = derived_fields(record.evidence, evaluate(policy, record.evidence))
    return [name for name, value in derived.items() if getattr(record, name) != value]


@dataclass(frozen=True, slots=True)
class Forecast:
    outcome: Outcome
    """On the evidence that there is, with nothing in shadow mode."""
    lacks: tuple[str, ...]
    """Evidence that was never gathered and could change the outcome."""


class Forecaster:
    """What a new policy would have done. Shadow mode is lifted, since that is what is asked."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy.without_shadow()
        self._scanner = Scanner(self._policy)
        self._text_rules = [rule for rule in policy.rules if rule.match.reads_text]

    def forecast(self, record: DecisionRecord, old: Policy) -> Forecast:
        lacks: list[str] = []
        kept = [f for f in record.evidence.findings if f.rule == BLOCKED_TURN_RULE]
        removed = {finding.part for finding in kept}
        found = [*self._tool_findings(record, old, lacks), *self._findings(record, old, lacks)]
        findings = (*kept, *(finding for finding in found if finding.part not in removed))
        certain = evaluate(
            self._policy, Evidence(findings=findings, unreadable=record.evidence.unreadable)
        )
        if certain.action == "block":  # nothing is stricter, and no model overturns a rule
            return Forecast(certain, ())
        evidence = record.evidence.model_copy(update={"findings": findings})
        evidence, of_models = self._models(record, old, evidence)
        outcome = evaluate(self._policy, evidence)
        if outcome.action == "block" and not of_models:
            return Forecast(outcome, ())
        rest = ["the rest of the stream"] * record.scope.partial
        return Forecast(outcome, tuple(dict.fromkeys([*lacks, *of_models, *rest])))

    def _findings(self, record: DecisionRecord, old: Policy, lacks: list[str]) -> Iterator[Finding]:
        if record.texts is None:
            yield from self._lent_findings(record, old, lacks)
        # A record that lists every match is compared with a forecast that does too.
        recorded = record.evidence.findings
        is_capped = any(finding.matches > 1 for finding in recorded)
        cap = FindingCap(MOST_LISTED_MATCHES if is_capped else sys.maxsize)
        for text in (text for text in record.texts or () if text.scanned):
            matches = self._scanner.scan_fields(text.text, text.field_lengths, text.stage)
            yield from cap.findings(matches, text.part, text.in_history, text.editable)

    def _lent_findings(
        self, record: DecisionRecord, old: Policy, lacks: list[str]
    ) -> Iterator[Finding]:
        """A rule that was run lends its matches to any new rule with the same test."""
        stages = dict(record.scope.parts)
        for rule in self._text_rules:
            for stage in filter(rule.covers, dict.fromkeys(stages.values())):
                twins = [r.id for r in old.rules if r.match == rule.match and r.covers(stage)]
                if not twins:
                    lacks.append(f"matches of the rule {rule.id}")
                for finding in record.evidence.findings:
                    if finding.rule in twins[:1] and stages.get(finding.part) == stage:
                        yield finding.model_copy(update={"rule": rule.id})

    def _tool_findings(
        self, record: DecisionRecord, old: Policy, lacks: list[str]
    ) -> list[Finding]:
        allowed = self._policy.allowed_tools
        before = old.allowed_tools
        if allowed is None or not record.scope.has_tool_calls:
            return []
        if record.texts is not None:
            return [
                Finding(rule=TOOLS_RULE, part=text.part, start=0, end=len(text.text))
                for text in record.texts
                if text.is_tool_name and not text.in_history and text.text not in allowed
            ]
        refused = [f for f in record.evidence.findings if f.rule == TOOLS_RULE]
        if before is not None and refused and set(allowed) <= set(before):
            return refused
        if before is None or refused or not set(before) <= set(allowed):
            lacks.append("the names of the tools called")
        return []

    def _models(
        self, record: DecisionRecord, old: Policy, evidence: Evidence
    ) -> tuple[Evidence, list[str]]:
        """The models' evidence that the new policy would have gathered, and what is missing."""
        policy = self._policy
        scope = record.scope
        unasked = evidence.model_copy(update={"votes": (), "panel_waived": False})
        if not scope.models or not model_rules_for(policy.rules, evidence.stages):
            return unasked, []
        if "encoder" in scope.models and not (evidence.readings or evidence.encoder_failure):
            return unasked, ["the encoder's score"]
        for reading in evidence.readings:
            for signal in policy.signals_at(reading.stage):
                if signal not in reading.signals:
                    return evidence, [f"the signal {signal}"]
        if "judges" not in scope.models or not harm_rules_for(policy.rules, evidence.stages):
            return unasked, []
        routing = policy.routing
        history = scope.history
        reasons = escalation_reasons(routing, evidence.readings, scope.multi_turn, history or ())
        if "encoder" in scope.models and not reasons:
            unread = scope.multi_turn and routing.multi_turn == "suspicious" and history is None
            return unasked, ["the encoder's scores of earlier turns"] * unread
        if not evidence.votes:
            return unasked, ["the judges' votes"]
        if policy.rubric != old.rubric:
            return evidence, ["the judges' votes under the new rubric"]
        return evidence, [] if is_settled(policy, evidence) else ["the votes of skipped judges"]
