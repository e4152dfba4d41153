"""A policy's rules on text and on structure, run over an exchange."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from guardrail._runtime.steps import Steps
from guardrail._runtime.threads import on_thread_if_long
from guardrail.cascade.blocked_turns import BlockedTurns
from guardrail.cascade.context import CallContext
from guardrail.cascade.detector_pool import DetectorPool
from guardrail.cascade.finding_cap import FindingCap
from guardrail.cascade.flagged_results import FlaggedResults
from guardrail.cascade.planted import Readings, failures_of, passages_to_cut, read_signals
from guardrail.cascade.structure import StructureRules
from guardrail.cascade.user_rules import Failures, run_user_rules
from guardrail.conversation.exchange import Exchange
from guardrail.conversation.parts import Part
from guardrail.encoder.queue import EncoderError
from guardrail.encoder.scorer import Scorer
from guardrail_policies.detectors.base import Text
from guardrail_policies.evaluation import Outcome, evaluate
from guardrail_policies.evidence import Evidence, Finding
from guardrail_policies.scanner import Match, Scanner
from guardrail_policies.schema import TOOLS_RULE, Policy

Findings = tuple[Finding, ...]

_NOTHING_FOUND = Outcome("allow", False, (), (), None, ())


@dataclass(frozen=True, slots=True)
class Screening:
    """What the rules found in an exchange, before any model is asked about harm."""

    exchange: Exchange
    policy: Policy
    findings: Findings = ()
    failures: Failures = ()
    seconds: float = 0.0
    blocked_turns: BlockedTurns | None = None
    """Where a live request's block is to be remembered."""
    readings: Readings = field(default_factory=dict)
    """Of the parts that were read for passages to cut."""

    @property
    def is_clean(self) -> bool:
        """No rule matched, and no detector failed."""
        return not self.findings and not self.failures

    def outcome(self) -> Outcome:
        """What the rules alone ask for. No model overturns it."""
        if self.is_clean:
            return _NOTHING_FOUND
        evidence = Evidence(findings=self.findings, detector_failures=self.failures)
        return evaluate(self.policy, evidence)


class Rules:
    """The rules of one policy that must be applied before a text goes on."""

    def __init__(self, policy: Policy, pool: DetectorPool, encoder: Scorer | None) -> None:
        self._policy = policy
        self._pool = pool
        self._encoder = encoder
        self._scanner = Scanner(policy)
        self._structure = StructureRules(policy)
        self._flagged = FlaggedResults(policy, pool, encoder)
        self._cutting = [rule for rule in policy.enforced_rules if rule.cuts_passages]
        self._enforced = {rule.id for rule in policy.enforced_rules} | {TOOLS_RULE}
        self._user_rules = [rule for rule in policy.rules if rule.match.detector]
        named = [rule.detector for rule in policy.rules if rule.detector]
        self.detector_versions = {name: pool.versions[name] for name in named}
        self._reads_prompt = bool(named) or any(rule.match.leak for rule in policy.rules)
        self.lookahead_characters = self._scanner.lookahead_characters
        for rule in self._user_rules:
            if rule.removes_text and rule.id in self._enforced:
                needed = pool.detectors[rule.detector or ""].lookahead
                self.lookahead_characters = max(self.lookahead_characters, needed)

    def screen(self, exchange: Exchange, context: CallContext) -> Steps[Screening]:
        """Run every rule. Those on structure need a whole response."""
        began = time.perf_counter()
        screening = yield from self.scan(exchange, context)
        if not (self._structure.rules or self._cutting):
            return screening
        if self._structure.rules and exchange.is_response and exchange.is_whole:
            screening = yield from self._with_structure(screening, context)
        if self._cutting and screening.outcome().action != "block":
            screening = yield from self._with_cuts(screening, context)
        return replace(screening, seconds=time.perf_counter() - began)

    def scan(
        self, exchange: Exchange, context: CallContext, with_shadow: bool = True
    ) -> Steps[Screening]:
        """Run every text rule on the parts that it covers."""
        began = time.perf_counter()
        scanned = list(exchange.scanned())
        tools = exchange.tools_by_part()
        prompt = exchange.system_prompt() if self._reads_prompt else ""
        texts = [
            Text(part.text, part.stage, tools.get(part.name), context.values, prompt)
            for part, _ in scanned
        ]
        user_rules = [r for r in self._user_rules if with_shadow or r.id in self._enforced]
        by_users, failures = yield from run_user_rules(user_rules, texts, self._pool)
        gather = partial(tuple, self._findings(scanned, texts, by_users))
        size = exchange.characters + len(prompt)
        findings: Findings = yield from on_thread_if_long(gather, size)
        if not with_shadow:
            findings = tuple(finding for finding in findings if finding.rule in self._enforced)
        return Screening(exchange, self._policy, findings, failures, time.perf_counter() - began)

    def _with_structure(self, screening: Screening, context: CallContext) -> Steps[Screening]:
        exchange = screening.exchange
        gather = partial(tuple, self._structure.findings(exchange.messages[-1].parts))
        findings: Findings = yield from on_thread_if_long(gather, exchange.characters)
        failures: Failures = ()
        if awaiting := self._structure.awaiting_results(findings):
            holding, failures = yield from self._flagged.test(awaiting, exchange, context)
            idle = {rule.id for rule in awaiting} - holding
            findings = tuple(finding for finding in findings if finding.rule not in idle)
        return _extended(screening, findings, failures)

    def _with_cuts(self, screening: Screening, context: CallContext) -> Steps[Screening]:
        assert self._encoder is not None, "a rule on a signal is refused without one"
        exchange = screening.exchange
        covered = [
            (part, in_history)
            for part, in_history in exchange.scanned()
            if any(rule.covers(part.stage) for rule in self._cutting)
        ]
        parts = [part for part, _ in covered]
        may_refuse = not context.has_paid_for(exchange) and not context.in_batch
        try:
            readings = yield from read_signals(parts, self._policy, self._encoder, may_refuse)
        except EncoderError as error:
            return _extended(screening, (), failures_of(self._cutting, error))
        cap = FindingCap()
        findings: list[Finding] = []
        for part, in_history in covered:
            cuts = list(passages_to_cut(self._cutting, part, readings))
            findings += cap.findings(cuts, part.name, in_history, part.editable)
        return replace(_extended(screening, findings, ()), readings=readings)

    def _findings(
        self,
        scanned: Sequence[tuple[Part, bool]],
        texts: Sequence[Text],
        by_users: Sequence[list[Match]],
    ) -> Iterator[Finding]:
        allowed = self._policy.allowed_tools
        cap = FindingCap()
        for (part, in_history), text, own in zip(scanned, texts, by_users, strict=True):
            is_new_call = part.tool is not None and not in_history
            if is_new_call and allowed is not None and part.tool not in allowed:
                yield Finding(rule=TOOLS_RULE, part=part.name, start=0, end=len(part.text))
            matches = self._scanner.scan_fields(text, part.lengths_apart()) + own
            if matches:
                yield from cap.findings(matches, part.name, in_history, part.editable)


def _extended(screening: Screening, findings: Sequence[Finding], failures: Failures) -> Screening:
    return replace(
        screening,
        findings=(*screening.findings, *findings),
        failures=(*screening.failures, *failures),
    )
