"""A policy's deterministic rules, run over an exchange."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from guardrail._runtime.steps import Steps, wait_for
from guardrail._runtime.threads import in_thread
from guardrail.conversation.editing import redact
from guardrail.conversation.exchange import Exchange
from guardrail_policies.evaluation import Outcome, evaluate
from guardrail_policies.evidence import Evidence, Finding, Redaction
from guardrail_policies.scanner import Match, Scanner, lookahead_characters
from guardrail_policies.schema import TOOLS_RULE, Policy

Findings = tuple[Finding, ...]

# Longer text is scanned on another thread, so that an event loop is not held up.
_INLINE_SCAN_CHARACTERS = 20_000
MOST_LISTED_MATCHES = 1_000


def redact_off_loop(
    document: object, exchange: Exchange, redactions: Sequence[Redaction]
) -> Steps[None]:
    """Only many edits are worth the trip to another thread."""
    work = partial(redact, document, exchange, redactions)
    if any(redaction.pieces for redaction in redactions):
        yield from wait_for(in_thread(work))
    else:
        work()


class Rules:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._scanner = Scanner(policy)
        self.lookahead_characters = lookahead_characters(policy)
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
        cap = FindingCap()
        for part, old in exchange.scanned():
            if (
                allowed is not None
                and part.tool is not None
                and not old
                and part.tool not in allowed
            ):
                yield Finding(rule=TOOLS_RULE, part=part.name, start=0, end=len(part.text))
            matches = self._scanner.scan_fields(part.text, part.lengths_apart(), part.stage)
            if matches:
                yield from cap.findings(matches, part.name, old, part.editable)


class FindingCap:
    """Lists a check's first matches one by one, and the rest as one for each rule and part.

    That bounds a decision and its record, and every match is still redacted in its own place.
    """

    def __init__(self, room: int = MOST_LISTED_MATCHES) -> None:
        self._room = room

    def findings(
        self, matches: Sequence[Match], part: str, in_history: bool, editable: bool
    ) -> Iterator[Finding]:
        finding = partial(Finding, part=part, in_history=in_history, editable=editable)
        listed = matches[: self._room]
        self._room -= len(listed)
        for rule, start, end in listed:
            yield finding(rule=rule, start=start, end=end)
        rest: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for rule, start, end in matches[len(listed) :]:
            rest[rule].append((start, end))
        for rule, spans in rest.items():
            first = min(start for start, _ in spans)
            last = max(end for _, end in spans)
            yield finding(rule=rule, start=first, end=last, matches=len(spans), pieces=tuple(spans))
