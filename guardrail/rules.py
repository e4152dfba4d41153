"""A policy's deterministic rules, run over an exchange."""

from collections.abc import Iterator

from guardrail.exchange import Exchange
from guardrail.futures import Steps, in_thread, wait_for
from guardrail_policies.evaluation import Outcome, evaluate
from guardrail_policies.evidence import Evidence, Finding
from guardrail_policies.scanner import Scanner, reach
from guardrail_policies.schema import TOOLS_RULE, Policy

Findings = tuple[Finding, ...]

# Longer text is scanned on another thread, so that an event loop is not held up.
_INLINE_SCAN_CHARACTERS = 20_000


class Rules:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._scanner, self.reach = policy, Scanner(policy), reach(policy)
        self._enforced = {rule.id for rule in policy.enforced_rules} | {TOOLS_RULE}

    def scan(self, exchange: Exchange) -> Steps[Findings]:
        if exchange.characters <= _INLINE_SCAN_CHARACTERS:
            return tuple(self._findings(exchange))
        return (yield from wait_for(in_thread(lambda: tuple(self._findings(exchange)))))

    def enforced(self, findings: Findings) -> Findings:
        return tuple(finding for finding in findings if finding.rule in self._enforced)

    def outcome(self, findings: Findings) -> Outcome:
        return evaluate(self._policy, Evidence(findings=findings))

    def _findings(self, exchange: Exchange) -> Iterator[Finding]:
        allowed = self._policy.allowed_tools
        for part, old in exchange.scanned():
            if (
                allowed is not None
                and part.tool is not None
                and not old
                and part.tool not in allowed
            ):
                yield Finding(rule=TOOLS_RULE, part=part.name, start=0, end=len(part.text))
            for rule, start, end in self._scanner.scan_fields(
                part.text, part.lengths_apart(), part.stage
            ):
                yield Finding(
                    rule=rule,
                    part=part.name,
                    start=start,
                    end=end,
                    in_history=old,
                    editable=part.editable,
                )
