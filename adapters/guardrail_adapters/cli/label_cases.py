"""The labels of a review, as cases for `guardrail policy test`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from guardrail import Guard, InputError
from guardrail._runtime.steps import wait
from guardrail.audit.label_file import read_labels
from guardrail.audit.labels import Label
from guardrail.cascade.context import CallContext
from guardrail.conversation.exchange import Exchange
from guardrail.guard import cascade_of
from guardrail_adapters.cli.terminal import note, say_case
from guardrail_adapters.rows.log_rows import TURN_TEXT_ON


def load_label_cases(path: Path) -> list[tuple[str, Label]]:
    """Each label that holds its conversation, with its place in the file."""
    labels = read_labels(path).values()
    cases = [(f"{path}:{line}", label) for line, label in labels if label.messages]
    if not labels:
        raise InputError(f"{path} holds no labels; `guardrail review` saves them")
    if not cases:
        raise InputError(f"{path}: the labels are of a log that holds no text; {TURN_TEXT_ON}")
    if len(cases) < len(labels):
        note(f"{path}: {len(labels) - len(cases):,} labels hold no text, and are left out")
    return cases


def run_label_cases(guard: Guard, cases: list[tuple[str, Label]]) -> int:
    """Check each labelled conversation again, print the result, and return how many failed."""
    failed = 0
    for place, label in cases:
        try:
            problems = list(_problems(guard, label))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        say_case(f"{label.id}: {label.action} was {label.review}", place, problems)
        failed += bool(problems)
    return failed


def _problems(guard: Guard, label: Label) -> Iterator[str]:
    exchange = Exchange.read(label.messages)
    if label.answer_only:
        exchange = replace(exchange, first_new=len(exchange.messages) - 1)
    # With an id it is checked as part of a call, whose request is not escalated for its turns.
    context = CallContext(call_id=None if label.multi_turn else label.id)
    decision = wait(cascade_of(guard).check(exchange, context))
    yield from (f"no evidence from the {failure}" for failure in decision.failures)
    if not label.accepts(decision.action):
        deciding = ", ".join(decision.rules) or "no rule"
        score = "" if decision.score is None else f" (score {decision.score:.3f})"
        yield f"expected {label.expected}, got {decision.action} by {deciding}{score}"
