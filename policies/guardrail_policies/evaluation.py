"""From evidence to an outcome. Pure: no clock, randomness, I/O or dependence on rule order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import get_args

from guardrail_policies.conditions import Category
from guardrail_policies.evidence import (
    Action,
    Evidence,
    Finding,
    Reading,
    Redaction,
    RubricVotes,
    Stage,
    Vote,
)
from guardrail_policies.languages import worded
from guardrail_policies.schema import BLOCKED_TURN_RULE, ERROR_RULE, TOOLS_RULE, Policy, Rule

STRICTNESS: dict[Action, int] = {"allow": 0, "flag": 1, "redact": 2, "block": 3}
_TOPIC_SCORE = 0.5
# Lower, since a text at a topic's edge should be taken neither for it nor for off it.
_OFF_TOPIC_SCORE = 0.3
_CATEGORY_SCORE = 0.5
_REMOVED = "[removed]"


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a policy says to do about some evidence."""

    action: Action
    degraded: bool
    rules: tuple[str, ...]
    """The rules that asked for `action`."""
    matched: tuple[str, ...]
    refusal: str | None
    redactions: tuple[Redaction, ...]
    """What to cut out before the text goes on, and what to put in its place."""
    shadow: "Outcome | None" = None
    """What would have happened with nothing in shadow mode, where something is."""
    notices: tuple[str, ...] = ()
    """The messages of the rules that hold."""


def evaluate(policy: Policy, evidence: Evidence) -> Outcome:
    """Apply the policy to the evidence. The strictest action that a rule asks for wins."""
    whole = _apply(policy, policy.rules, evidence)
    if not policy.has_shadow:
        return whole
    if policy.mode == "shadow":
        return Outcome("allow", whole.degraded, (), (), None, (), whole)
    enforced = _apply(policy, policy.enforced_rules, evidence)
    return enforced if evidence.unwatched else replace(enforced, shadow=whole)


def _apply(policy: Policy, in_force: Sequence[Rule], evidence: Evidence) -> Outcome:
    rules = {rule.id: rule for rule in in_force}
    asked: set[tuple[str, Action]] = set()
    edits = []
    tool_calls = set(evidence.tool_calls)
    for finding in evidence.findings:
        if finding.rule == TOOLS_RULE:
            asked.add((TOOLS_RULE, "block"))
        elif finding.rule == BLOCKED_TURN_RULE:
            asked.add((BLOCKED_TURN_RULE, "redact"))
            edits.append(_redaction(finding, _REMOVED))
        elif (rule := rules.get(finding.rule)) and (action := action_on(finding, rule)):
            if action == "redact" and finding.part in tool_calls and rule.refuses_tool_calls:
                action = "block"
            asked.add((rule.id, action))
            if action == "redact":
                edits.append(_redaction(finding, rule.mask))
    settled = any(action == "block" for _, action in asked)
    model_rules = model_rules_for(in_force, evidence.stages)
    asked.update((rule.id, rule.action) for rule in model_rules if _holds(rule, policy, evidence))
    needs_models = any(not rule.optional for rule in model_rules)
    degraded = needs_models and not settled and _is_incomplete(evidence)
    if degraded and not (evidence.panel_waived and evidence.readings):
        asked.add((ERROR_RULE, policy.on_error))
    for ballot in filter(None, (rubric_votes_for(rule, evidence) for rule in model_rules)):
        if _verdicts(ballot.votes) < ballot.quorum and not settled:
            degraded = True
            if not ballot.waived:
                asked.add((ERROR_RULE, policy.on_error))
    if any(failure.rule in rules for failure in evidence.detector_failures):
        degraded = True
        if not settled:
            asked.add((ERROR_RULE, policy.on_error))
    if evidence.unreadable:  # what no rule has read never passes, whatever `on_error` says
        degraded = True
        asked.add((ERROR_RULE, "block"))

    strictest: Action = max((a for _, a in asked), key=STRICTNESS.__getitem__, default="allow")
    deciding = sorted(name for name, action in asked if action == strictest)
    refusals = (rules[name].refusal for name in deciding if name in rules)
    refusal = worded(next(filter(None, refusals), policy.refusal), evidence.language)
    matched = sorted({name for name, _ in asked})
    return Outcome(
        action=strictest,
        degraded=degraded,
        rules=tuple(deciding),
        matched=tuple(matched),
        refusal=refusal if strictest == "block" else None,
        redactions=tuple(sorted(edits, key=lambda e: (e.part, e.start, -e.end, e.rule))),
        notices=_notices(rules, matched, evidence),
    )


def _notices(
    rules: Mapping[str, Rule], matched: Sequence[str], evidence: Evidence
) -> tuple[str, ...]:
    """The rules' messages. A match in the history had its message with the answer to it."""
    texts = []
    for name in sorted({*matched, *evidence.owed_messages} & rules.keys()):
        if message := rules[name].message:
            in_history = {own.in_history for own in evidence.findings if own.rule == name}
            if in_history != {True} or name in evidence.owed_messages:
                texts.append(worded(message, evidence.language))
    return tuple(dict.fromkeys(texts))


def is_settled(policy: Policy, evidence: Evidence, with_shadow: bool = False) -> bool:
    """Whether the outcome is the same however each judge marked `skipped` would answer or fail."""
    heard = tuple(vote for vote in evidence.votes if not vote.skipped)
    endings = [
        Vote(judge=""),
        Vote(judge="", verdict="safe"),
        Vote(judge="", verdict="harmful"),
        Vote(judge="", verdict="harmful", categories=get_args(Category)),
    ]

    def gist(votes: tuple[Vote, ...]) -> list[tuple[object, ...]]:
        outcome = evaluate(policy, evidence.model_copy(update={"votes": votes}))
        counted = [outcome, outcome.shadow] if with_shadow and outcome.shadow else [outcome]
        return [(each.action, each.degraded, each.refusal, each.notices) for each in counted]

    present = gist(evidence.votes)
    rests = combinations_with_replacement(endings, len(evidence.votes) - len(heard))
    return all(gist(heard + rest) == present for rest in rests)


def model_rules_for(rules: Sequence[Rule], stages: Sequence[Stage]) -> list[Rule]:
    """The rules that go by the encoder or the judges, and cover any of these stages."""
    return [r for r in rules if r.match.asks_models and any(map(r.covers, stages))]


def harm_rules_for(rules: Sequence[Rule], stages: Sequence[Stage]) -> list[Rule]:
    """The rules that go by the verdict on harm, for which a check may be escalated."""
    return [rule for rule in model_rules_for(rules, stages) if rule.match.is_about_harm]


def rubric_votes_for(rule: Rule, evidence: Evidence) -> RubricVotes | None:
    """The votes on a rule in plain words, if the judges were asked about just what it covers."""
    if not rule.match.rubric:
        return None
    wanted = rule.match.question, tuple(filter(rule.covers, evidence.stages))
    return next(
        (own for own in evidence.rubric_votes if (own.question, own.stages) == wanted), None
    )


def is_broken(votes: Sequence[Vote], quorum: int) -> bool:
    """Whether the judges find a rule in plain words broken. A tie counts against the text."""
    against = sum(vote.verdict == "harmful" for vote in votes)
    heard = _verdicts(votes)
    return against > 0 and 2 * against >= (heard if heard >= quorum else len(votes))


def _verdicts(votes: Sequence[Vote]) -> int:
    return sum(vote.verdict is not None for vote in votes)


def _is_topical(rule: Rule, evidence: Evidence) -> bool:
    match = rule.match
    question = match.question
    topics = [t for t in evidence.topics if t.question == question and rule.covers(t.stage)]
    if match.topic:
        least = _TOPIC_SCORE if match.score is None else match.score
        return any(topic.score >= least for topic in topics)
    least = _OFF_TOPIC_SCORE if match.score is None else match.score
    return any(topic.score < least and not topic.is_brief for topic in topics)


def _redaction(finding: Finding, replacement: str) -> Redaction:
    where = finding.model_dump(include={"rule", "part", "start", "end"})
    return Redaction(**where, replacement=replacement, pieces=finding.pieces)


def action_on(finding: Finding, rule: Rule) -> Action | None:
    """The action that a rule asks for on one of its matches, or None if it asks for none.

    History is redacted and never blocked. New text that cannot be edited is blocked instead.
    """
    if finding.in_history:
        return "redact" if rule.removes_text else None
    return "block" if rule.removes_text and not finding.editable else rule.action


def _is_incomplete(evidence: Evidence) -> bool:
    return evidence.encoder_failure is not None or (
        bool(evidence.votes) and not _has_quorum(evidence)
    )


def _has_quorum(evidence: Evidence) -> bool:
    return _verdicts(evidence.votes) >= evidence.quorum


def _harmful_votes(evidence: Evidence) -> int:
    return sum(vote.verdict == "harmful" for vote in evidence.votes)


def _with_votes_for(rule: Rule, evidence: Evidence) -> Evidence:
    """The votes on just what the rule covers, where a quorum gave them."""
    for narrow in evidence.narrow_votes:
        own = evidence.model_copy(update={"votes": narrow.votes})
        if narrow.stages == tuple(filter(rule.covers, evidence.stages)) and _has_quorum(own):
            return own
    return evidence


def _holds(rule: Rule, policy: Policy, evidence: Evidence) -> bool:
    """Whether the models' evidence meets every test of the rule's `match`."""
    match = rule.match
    if match.examples:
        return _is_topical(rule, evidence)
    if match.rubric:
        ballot = rubric_votes_for(rule, evidence)
        return ballot is not None and is_broken(ballot.votes, ballot.quorum)
    evidence = _with_votes_for(rule, evidence) if evidence.votes else evidence
    readings = [r for r in evidence.readings if rule.covers(r.stage) and not r.known_safe]
    if match.signal:
        signals = (reading.signals.get(match.signal) for reading in readings)
        return any(signal.reaches(match.score) for signal in signals if signal)
    if match.verdict and not _is_harmful(policy, evidence, readings):
        return False
    if match.votes and _harmful_votes(evidence) < match.votes:
        return False
    if match.category:
        floor = _CATEGORY_SCORE if match.score is None else match.score
        scored = [
            score
            for reading in readings
            for category, score in reading.categories.items()
            if category in match.category
        ]
        harmful_votes = [vote for vote in evidence.votes if vote.verdict == "harmful"]
        named = {category for vote in harmful_votes for category in vote.categories}
        by_panel = not named.isdisjoint(match.category) and _is_harmful(policy, evidence, readings)
        return by_panel or any(score >= floor for score in scored)
    return match.score is None or any(reading.score >= match.score for reading in readings)


def _is_harmful(policy: Policy, evidence: Evidence, readings: list[Reading]) -> bool:
    """The cascade's verdict: the panel's where it has a quorum, and otherwise the encoder's."""
    harmful = _harmful_votes(evidence)
    if not _has_quorum(evidence):
        beyond_recall = harmful > 0 and 2 * harmful >= len(evidence.votes)
        return beyond_recall or any(
            r.score >= r.thresholds.at(policy.sensitivity_at(r.stage)) for r in readings
        )
    safe = sum(vote.verdict == "safe" for vote in evidence.votes)
    if any(reading.score >= reading.thresholds.confident for reading in readings):
        return safe < len(evidence.votes)
    return harmful >= safe
