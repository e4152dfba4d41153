"""The `after` of a tool rule: whether a flagged tool result is in the conversation."""

from collections.abc import Sequence
from functools import partial

from guardrail._runtime.steps import Steps
from guardrail._runtime.threads import on_thread_if_long
from guardrail.cascade.context import CallContext
from guardrail.cascade.detector_pool import DetectorPool
from guardrail.cascade.planted import failures_of, read_signals
from guardrail.cascade.user_rules import Failures, run_user_rules
from guardrail.conversation.exchange import Exchange
from guardrail.conversation.parts import Part
from guardrail.encoder.queue import EncoderError
from guardrail.encoder.scorer import Scorer
from guardrail_policies.detectors.base import Text
from guardrail_policies.evidence import DetectorFailure
from guardrail_policies.scanner import Scanner
from guardrail_policies.schema import Policy, Rule

_NO_HISTORY = "the earlier tool results are not in the request"


class FlaggedResults:
    """Tests the tool results as the caller sent them, so a cut or a redaction hides nothing."""

    def __init__(self, policy: Policy, pool: DetectorPool, encoder: Scorer | None) -> None:
        self._policy = policy
        self._pool = pool
        self._encoder = encoder
        self._tests = {
            rule.id: Rule(id=rule.id, match=rule.match.after, action="flag", stage=("tool_result",))
            for rule in policy.rules
            if rule.match.after
        }
        self._scanner = Scanner(Policy(rules=tuple(self._tests.values())))
        # A caller may keep the history as we cut it, and then only a mask shows what was there.
        redacting = [r for r in policy.rules if r.action == "redact" and r.covers("tool_result")]
        self._masks = {
            name: {rule.mask for rule in redacting if rule.mask and _finds_the_same(rule, test)}
            for name, test in self._tests.items()
        }

    def test(
        self, rules: Sequence[Rule], exchange: Exchange, context: CallContext
    ) -> Steps[tuple[set[str], Failures]]:
        """The ids of the rules whose `after` holds, and those that could not be tested."""
        tests = [self._tests[rule.id] for rule in rules]
        results = exchange.tool_results()
        texts = [Text(part.text, "tool_result", tool, context.values) for part, tool in results]
        scan = partial(self._matched_by_built_ins, texts)
        holding = yield from on_thread_if_long(scan, sum(len(text.value) for text in texts))
        by_users, failures = yield from run_user_rules(tests, texts, self._pool)
        holding.update(rule for matches in by_users for rule, _, _ in matches)
        for test in tests:
            if any(mask in text.value for mask in self._masks[test.id] for text in texts):
                holding.add(test.id)
        on_signal = [test for test in tests if test.match.signal and test.id not in holding]
        try:
            holding |= yield from self._injected(on_signal, [part for part, _ in results])
        except EncoderError as error:
            failures += failures_of(on_signal, error)
        if exchange.context.continued:
            unsure = (rule for rule in rules if rule.action == "block" and rule.id not in holding)
            failures += tuple(
                DetectorFailure(rule=rule.id, detector="after", reason=_NO_HISTORY)
                for rule in unsure
            )
        return holding, failures

    def _matched_by_built_ins(self, texts: Sequence[Text]) -> set[str]:
        return {rule for text in texts for rule, _, _ in self._scanner.scan(text)}

    def _injected(self, tests: Sequence[Rule], results: Sequence[Part]) -> Steps[set[str]]:
        if not tests or self._encoder is None:
            return set()
        readings = yield from read_signals(results, self._policy, self._encoder, may_refuse=False)
        signals = [reading.signals["injection"] for reading in readings.values()]
        return {t.id for t in tests if any(signal.reaches(t.match.score) for signal in signals)}


def _finds_the_same(rule: Rule, test: Rule) -> bool:
    return rule.cuts_passages if test.match.signal else rule.match == test.match
