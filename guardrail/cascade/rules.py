"""A policy's text rules, run over an exchange."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from guardrail._runtime.steps import Steps, wait_for
from guardrail._runtime.threads import in_thread
from guardrail.cascade.blocked_turns import BlockedTurns
from guardrail.cascade.detector_pool import DetectorPool
from guardrail.cascade.finding_cap import FindingCap
from guardrail.cascade.user_rules import Failures, run_user_rules
from guardrail.conversation.exchange import Exchange
from guardrail.conversation.parts import Part
from guardrail_policies.detectors.base import Text
from guardrail_policies.evaluation import Outcome, evaluate
from guardrail_policies.evidence import Evidence, Finding
from guardrail_policies.scanner import Match, Scanner
from guardrail_policies.schema import TOOLS_RULE, Policy

Findings = tuple[Finding, ...]

# Longer text is scanned on another thread, so that an event loop is not held up.
_INLINE_SCAN_CHARACTERS = 20_000
_NOTHING_FOUND = Outcome("allow", False, (), (), None, ())


@dataclass(frozen=True, slots=True)
class Screening:
    """What the rules found in an exchange, before any model is asked."""

    exchange: Exchange
    policy: Policy
    findings: Findings = ()
    failures: Failures = ()
    seconds: float = 0.0
    blocked_turns: BlockedTurns | None = None
    """Where a live request's block is to be remembered."""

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
    """The text rules of one policy: the built-in ones, and those with a user's detector."""

    def __init__(self, policy: Policy, pool: DetectorPool) -> None:
        self._policy = policy
        self._pool = pool
        self._scanner = Scanner(policy)
        self._enforced = {rule.id for rule in policy.enforced_rules} | {TOOLS_RULE}
        self._user_rules = [rule for rule in policy.rules if rule.match.detector]
        self.detector_versions: dict[str, str] = {}
        self.lookahead_characters = self._scanner.lookahead_characters
        for rule in self._user_rules:
            name = rule.match.detector or ""
            self.detector_versions[name] = pool.versions[name]
            if rule.removes_text and rule.id in self._enforced:
                needed = pool.detectors[name].lookahead
                self.lookahead_characters = max(self.lookahead_characters, needed)

    def scan(
        self, exchange: Exchange, context: Mapping[str, Any], with_shadow: bool = True
    ) -> Steps[Screening]:
        """Run every rule on the parts that it covers."""
        began = time.perf_counter()
        scanned = list(exchange.scanned())
        tools = exchange.tools_by_part()
        texts = [Text(part.text, part.stage, tools.get(part.name), context) for part, _ in scanned]
        user_rules = [r for r in self._user_rules if with_shadow or r.id in self._enforced]
        by_users, failures = yield from run_user_rules(user_rules, texts, self._pool)
        gather = partial(tuple, self._findings(scanned, texts, by_users))
        if exchange.characters <= _INLINE_SCAN_CHARACTERS:
            findings: Findings = gather()
        else:
            findings = yield from wait_for(in_thread(gather))
        if not with_shadow:
            findings = tuple(finding for finding in findings if finding.rule in self._enforced)
        return Screening(exchange, self._policy, findings, failures, time.perf_counter() - began)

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
