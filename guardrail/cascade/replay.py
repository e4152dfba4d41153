"""Deriving a recorded decision again from its evidence, under its own policy or another."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from guardrail._runtime.steps import wait
from guardrail.audit.conversation import is_prose
from guardrail.audit.records import DecisionRecord
from guardrail.cascade.detector_pool import DetectorPool
from guardrail.cascade.finding_cap import MOST_LISTED_MATCHES, FindingCap
from guardrail.cascade.routing import escalation_reasons, is_suspicious
from guardrail.cascade.structure import StructureRules
from guardrail.cascade.user_rules import run_user_rules
from guardrail.decision import derived_fields
from guardrail_policies.detectors.base import Text
from guardrail_policies.evaluation import (
    Outcome,
    evaluate,
    harm_rules_for,
    is_settled,
    model_rules_for,
    rubric_votes_for,
)
from guardrail_policies.evidence import DetectorFailure, Evidence, Finding, Stage
from guardrail_policies.known_safe import listed_as
from guardrail_policies.scanner import Scanner
from guardrail_policies.schema import BLOCKED_TURN_RULE, TOOLS_RULE, Policy, Rule

_LISTED_TEXT = "the text, to compare with `known_safe`"


def differences(record: DecisionRecord, policy: Policy) -> list[str]:
    """The fields of the record that its evidence and policy do not bear out."""
    derived = derived_fields(record.evidence, evaluate(policy, record.evidence))
    return [name for name, value in derived.items() if getattr(record, name) != value]


@dataclass(frozen=True, slots=True)
class Forecast:
    """What another policy would have decided on a recorded check."""

    outcome: Outcome
    """On the evidence that there is, with nothing in shadow mode."""
    lacks: tuple[str, ...]
    """Evidence that was never gathered and could change the outcome."""


class Forecaster:
    """Works out what a new policy would have done on recorded checks.

    Rules in shadow mode count as enforced, since their effect is what is being asked about.
    """

    def __init__(self, policy: Policy, pool: DetectorPool) -> None:
        self._policy = policy.without_shadow()
        self._pool = pool
        self._scanner = Scanner(self._policy)
        self._structure = StructureRules(self._policy)
        text_rules = [rule for rule in self._policy.rules if rule.match.reads_text]
        self._built_in_rules = [rule for rule in text_rules if not rule.match.detector]
        self._user_rules = [rule for rule in text_rules if rule.match.detector]

    def forecast(self, record: DecisionRecord, old: Policy) -> Forecast:
        """The new policy's outcome on one record, which was decided under `old`."""
        lacks: list[str] = []
        failures: list[DetectorFailure] = []
        cutting = [rule for rule in self._policy.rules if rule.cuts_passages]
        kept = [f for f in record.evidence.findings if f.rule == BLOCKED_TURN_RULE]
        removed = {finding.part for finding in kept}
        found = [
            *self._tool_findings(record, old, lacks),
            *self._findings(record, old, lacks, failures),
            *self._structure_findings(record, old, lacks, failures),
            # Of new text the signal itself is recorded, so nothing is lacking without a twin.
            *_lent_findings(cutting, record, old, [], failures),
        ]
        by_rules = {
            "findings": (*kept, *(finding for finding in found if finding.part not in removed)),
            "detector_failures": tuple(failures),
        }
        without_models = Evidence(unreadable=record.evidence.unreadable)
        certain = evaluate(self._policy, without_models.model_copy(update=by_rules))
        if certain.action == "block":  # nothing is stricter, and no model overturns a rule
            return Forecast(certain, ())
        evidence = record.evidence.model_copy(update=by_rules)
        if self._policy.known_safe != old.known_safe:
            evidence = self._relisted(record, evidence, lacks)
        evidence, of_models = self._models(record, old, evidence)
        outcome = evaluate(self._policy, evidence)
        if outcome.action == "block" and not of_models and _LISTED_TEXT not in lacks:
            return Forecast(outcome, ())
        rest = ["the rest of the stream"] if record.scope.partial else []
        return Forecast(outcome, tuple(dict.fromkeys([*lacks, *of_models, *rest])))

    def _findings(
        self, record: DecisionRecord, old: Policy, lacks: list[str], failures: list[DetectorFailure]
    ) -> Iterator[Finding]:
        if record.texts is None:
            for rule in self._user_rules:
                if self._must_run(rule, record, old):
                    lacks.append(f"matches of the rule {rule.id}")
            unchanged = [rule for rule in self._user_rules if not self._must_run(rule, record, old)]
            rules = [*self._built_in_rules, *unchanged]
            yield from _lent_findings(rules, record, old, lacks, failures)
            return
        to_run = [rule for rule in self._user_rules if self._must_run(rule, record, old)]
        to_lend = [rule for rule in self._user_rules if rule not in to_run]
        yield from _lent_findings(to_lend, record, old, lacks, failures)
        stored = [text for text in record.texts if text.scanned]
        prompt = "\n".join(text.text for text in record.texts if text.stage == "system")
        texts = [Text(own.text, own.stage, own.of_tool, system_prompt=prompt) for own in stored]
        by_users, failed = wait(run_user_rules(to_run, texts, self._pool))
        lacks += [f"an answer from the detector {each.detector} ({each.reason})" for each in failed]
        # A record that lists every match is compared with a forecast that does too.
        is_capped = any(finding.matches > 1 for finding in record.evidence.findings)
        cap = FindingCap(MOST_LISTED_MATCHES if is_capped else sys.maxsize)
        for each, text, own in zip(stored, texts, by_users, strict=True):
            matches = self._scanner.scan_fields(text, each.field_lengths) + own
            yield from cap.findings(matches, each.part, each.in_history, each.editable)

    def _relisted(self, record: DecisionRecord, evidence: Evidence, lacks: list[str]) -> Evidence:
        """The evidence, with the new policy's `known_safe` in place of the old one's."""
        texts = [text for text in record.texts or () if is_prose(text) and text.text.strip()]
        asked = [text.text for text in texts if text.stage == "request"]
        # The judged parts are the last ones, in order.
        judged = texts[-len(evidence.readings) :] if evidence.readings else []
        if [text.stage for text in judged] != [reading.stage for reading in evidence.readings]:
            if any(is_suspicious(own) or own.known_safe for own in evidence.readings):
                lacks.append(_LISTED_TEXT)
            return evidence
        readings = []
        for text, reading in zip(judged, evidence.readings, strict=True):
            name = listed_as(self._policy.known_safe, text.text, text.stage, "".join(asked[-1:]))
            readings.append(reading.model_copy(update={"known_safe": name}))
        return evidence.model_copy(update={"readings": tuple(readings)})

    def _structure_findings(
        self, record: DecisionRecord, old: Policy, lacks: list[str], failures: list[DetectorFailure]
    ) -> Iterator[Finding]:
        if record.stage != "response" or record.scope.partial:
            return
        rules = self._structure.rules
        to_lend = [rule for rule in rules if record.texts is None or _has_twin(rule, old)]
        yield from _lent_findings(to_lend, record, old, lacks, failures)
        if len(to_lend) == len(rules):
            return
        lent = {rule.id for rule in to_lend}
        parts = [text.as_part() for text in record.texts or () if text.scanned]
        findings = [f for f in self._structure.findings(parts) if f.rule not in lent]
        awaiting = {rule.id for rule in self._structure.awaiting_results(findings)}
        lacks += [f"the `after` of the rule {name}" for name in sorted(awaiting)]
        yield from (finding for finding in findings if finding.rule not in awaiting)

    def _must_run(self, rule: Rule, record: DecisionRecord, old: Policy) -> bool:
        """No `context` is recorded, so what the same detector found then is the better evidence."""
        name = rule.match.detector or ""
        if name not in self._pool.versions:
            return False
        if record.scope.detectors.get(name) != self._pool.versions[name]:
            return True
        stages = {stage for _, stage in record.scope.parts if rule.covers(stage)}
        return any(_twin(rule, old, stage) is None for stage in stages)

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
        if other := list(_unanswered(policy, evidence)):
            return evidence, other
        # The record does not say whether its encoder had the signal of an optional rule.
        policy = policy.for_signals([name for own in evidence.readings for name in own.signals])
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
            if scope.multi_turn and routing.multi_turn == "suspicious" and history is None:
                return unasked, ["the encoder's scores of earlier turns"]
            return unasked, []
        if not evidence.votes:
            return unasked, ["the judges' votes"]
        if policy.rubric != old.rubric:
            return evidence, ["the judges' votes under the new rubric"]
        if not is_settled(policy, evidence):
            return evidence, ["the votes of skipped judges"]
        return evidence, []


def _unanswered(policy: Policy, evidence: Evidence) -> Iterator[str]:
    """The topics and the rules in plain words that the recorded check did not ask about."""
    scored = {(topic.question, topic.stage) for topic in evidence.topics}
    for rule in model_rules_for(policy.rules, evidence.stages):
        if rule.match.rubric and rubric_votes_for(rule, evidence) is None:
            yield f"the judges' votes on the rule {rule.id}"
        if rule.match.examples and not evidence.encoder_failure:
            stages = filter(rule.covers, evidence.stages)
            if any((rule.match.question, stage) not in scored for stage in stages):
                yield f"the score of the topic {rule.id}"


def _has_twin(rule: Rule, old: Policy) -> bool:
    return any(own.match == rule.match for own in old.rules)


def _twin(rule: Rule, old: Policy, stage: Stage) -> str | None:
    """The id of an old rule that made the same test at this stage."""
    return next((r.id for r in old.rules if r.match == rule.match and r.covers(stage)), None)


def _lent_findings(
    rules: Sequence[Rule],
    record: DecisionRecord,
    old: Policy,
    lacks: list[str],
    failures: list[DetectorFailure],
) -> Iterator[Finding]:
    """For each new rule, the recorded matches of an old rule that made the same test.

    The old rule's failures are added to `failures`, and a rule with no such twin to `lacks`.
    """
    stages = dict(record.scope.parts)
    for rule in rules:
        for stage in filter(rule.covers, dict.fromkeys(stages.values())):
            twin = _twin(rule, old, stage)
            if twin is None:
                lacks.append(f"matches of the rule {rule.id}")
            for finding in record.evidence.findings:
                if finding.rule == twin and stages.get(finding.part) == stage:
                    yield finding.model_copy(update={"rule": rule.id})
            for failure in record.evidence.detector_failures:
                if failure.rule == twin:
                    failures.append(failure.model_copy(update={"rule": rule.id}))
