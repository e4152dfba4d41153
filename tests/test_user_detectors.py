"""Users' own detectors in the library: what they are given, and what happens when they fail."""

import asyncio
import json
import os
import sys
import threading
import time

import pytest
import ticket_checks
from support import MARKER, chat
from ticket_checks import find_tickets

from guardrail import ConfigError, Guard, InputError, Span

RULE = {"id": "tickets", "match": {"detector": "tickets"}, "action": "redact"}
TICKET = chat("Any news?", "See TKT-42 and TKT-7.")


def guard_with(detector, *rules, **policy):
    policy = {"rules": list(rules) or [RULE], **policy}
    return Guard(policy=policy, encoder="none", detectors={"tickets": detector})


@pytest.fixture
def never():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(
    "detector",
    [
        find_tickets,
        ticket_checks.find_tickets_later,
        ticket_checks.yield_pairs,
        ticket_checks.yield_later,
        ticket_checks.Tickets(),
        "ticket_checks:Tickets",
        {"use": "ticket_checks:find_tickets", "timeout_ms": 60_000},
    ],
)
def test_every_form_of_detector_redacts_and_gets_the_context(detector):
    guard = guard_with(detector)
    for decision in guard.check(TICKET), asyncio.run(guard.acheck(TICKET)):
        assert (decision.status, decision.rules) == ("ok", ("tickets",))
        assert decision.apply(TICKET)[-1]["content"] == "See [redacted] and [redacted]."
    staff = {"role": "staff"}
    assert guard.check(TICKET, context=staff).action == "allow"
    assert asyncio.run(guard.acheck(TICKET, context=staff)).action == "allow"
    assert [each.action for each in guard.check_many([TICKET], context=staff)] == ["allow"]


def test_rules_pick_spans_by_label_and_score_from_one_call():
    calls = []

    def detect(text):
        calls.append(text.value)
        return [Span(0, 3, "verb", 0.9), Span(4, 10, "ticket", 0.4), Span(15, 20, "ticket", 0.8)]

    sure = RULE | {"match": {"detector": "tickets", "label": "ticket", "score": 0.5}}
    none = {"id": "other", "match": {"detector": "tickets", "label": "noun"}, "action": "block"}
    decision = guard_with(detect, sure, none).check(TICKET[1:])
    assert decision.apply(TICKET[1:])[0]["content"] == "See TKT-42 and [redacted]."
    assert calls == [TICKET[1]["content"]]


def test_a_rule_shows_its_detector_only_the_stages_that_it_covers():
    seen = []
    guard = guard_with(lambda text: seen.append(text.value) or [], RULE | {"stage": "response"})
    guard.check(TICKET)
    assert seen == [TICKET[1]["content"]]


def leaking(text):
    raise ValueError(text.value)


@pytest.mark.parametrize(
    ("detector", "reason"),
    [
        (leaking, "raised ValueError"),
        (lambda text: sys.exit(), "raised SystemExit"),
        (lambda text: [Span(0, len(text.value) + 1)], "out of range"),
        (lambda text: [Span(-1, 2)], "out of range"),
        (lambda text: [Span(3, 3)], "empty"),
        (lambda text: [Span(0.5, 2)], "well-formed span"),
        (lambda text: [text.value], "well-formed span"),
        (lambda text: [Span(0, 1, score=float("nan"))], "not a number"),
        (lambda text: None, "returned NoneType"),
    ],
)
@pytest.mark.parametrize("on_error", ["allow", "flag", "block"])
def test_a_failing_detector_is_named_and_follows_on_error(detector, reason, on_error):
    decision = guard_with(detector, on_error=on_error).check(TICKET)
    assert (decision.status, decision.action) == ("degraded", on_error)
    (failure,) = decision.failures
    assert failure.startswith("detector tickets: ")
    assert reason in failure
    assert "TKT" not in decision.model_dump_json()


def test_a_detector_that_hangs_times_out_and_holds_a_bounded_number_of_threads(never):
    started = []

    def hang(text):
        started.append(text)
        never.wait()

    detectors = {
        "tickets": {"use": hang, "timeout_ms": 20, "max_concurrent": 2},
        "sound": find_tickets,
    }
    sound = {"id": "sound", "match": {"detector": "sound"}, "action": "redact"}
    policy = {"on_error": "flag", "rules": [RULE, sound]}
    guard = Guard(policy=policy, encoder="none", detectors=detectors)
    for decision in guard.check_many([TICKET] * 20):
        assert decision.failures == ("detector tickets: timeout",)
        assert decision.apply(TICKET)[-1]["content"] == "See [redacted] and [redacted]."
    assert len(started) <= 4


@pytest.mark.parametrize("blocks_its_loop", [False, True])
def test_an_async_detector_that_hangs_times_out(never, blocks_its_loop):
    async def hang(text):
        never.wait() if blocks_its_loop else await asyncio.Event().wait()

    guard = guard_with({"use": hang, "timeout_ms": 20})
    assert guard.check(TICKET).failures == ("detector tickets: timeout",)
    never.set()


def test_waiting_for_a_free_thread_does_not_count_against_the_deadline():
    def slow(text):
        time.sleep(0.02)
        return []

    guard = guard_with({"use": slow, "timeout_ms": 1_000, "max_concurrent": 1})
    assert {decision.status for decision in guard.check_many([TICKET[:1]] * 60)} == {"ok"}


def test_a_rule_in_shadow_mode_changes_nothing_even_when_its_detector_fails():
    watched = RULE | {"mode": "shadow"}
    decision = guard_with(find_tickets, watched).check(TICKET)
    assert (decision.action, decision.shadow.action) == ("allow", "redact")
    decision = guard_with(leaking, watched).check(TICKET)
    assert (decision.action, decision.status, decision.shadow.action) == ("allow", "ok", "block")


def test_a_block_by_another_rule_stands_when_a_detector_fails():
    marker = {"id": "marker", "match": {"pattern": MARKER}, "action": "block"}
    decision = guard_with(leaking, RULE, marker, on_error="allow").check(chat(MARKER))
    assert (decision.action, decision.rules, decision.status) == ("block", ("marker",), "degraded")


@pytest.mark.parametrize(
    ("detectors", "match", "message"),
    [
        ({"ticket": find_tickets}, {"detector": "tickets"}, "tickets.*did you mean 'ticket'"),
        ({"tickets": "ticket_checks.find_tickets"}, RULE["match"], "module:name"),
        ({"tickets": "ticket_checks:missing"}, RULE["match"], "detectors.tickets: cannot load"),
        ({"tickets": "no_such_module:find"}, RULE["match"], "No module named 'no_such_module'"),
        ({"tickets": lambda: []}, RULE["match"], "function of one text"),
        ({"tickets": 7}, RULE["match"], "detectors.tickets"),
        ({}, {"pattern": "x", "label": "a"}, "label needs `detector`"),
        ({}, {"detector": "tickets", "pii": "email"}, "cannot share a rule"),
    ],
)
def test_a_mistake_is_refused_at_load(detectors, match, message):
    with pytest.raises(ConfigError, match=message):
        Guard(policy={"rules": [RULE | {"match": match}]}, encoder="none", detectors=detectors)


def test_a_reloaded_policy_that_names_an_unknown_detector_is_refused(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text(json.dumps({"rules": [RULE]}))
    guard = Guard(policy=path, encoder="none", detectors={"tickets": find_tickets})
    path.write_text(json.dumps({"rules": [RULE | {"match": {"detector": "other"}}]}))
    with pytest.raises(ConfigError, match="other"):
        guard.reload_policy()
    assert guard.check(TICKET).action == "redact"


def test_a_released_rule_that_can_never_fire_loads_with_a_warning(server, caplog):
    rule = {"id": "three", "match": {"votes": 3}, "action": "block"}
    server.guard("safe", policy={"rules": [rule]})
    assert "the rule three can never fire: it needs 3 votes of 1" in caplog.text


def test_context_must_be_a_mapping():
    with pytest.raises(InputError, match="context must be a mapping, not str"):
        guard_with(find_tickets).check(TICKET, context="staff")


def test_the_digest_follows_the_detectors_code_and_version():
    forms = [find_tickets, ticket_checks.yield_pairs, {"use": find_tickets, "version": "3"}]
    assert len({guard_with(form).digest for form in forms}) == 3
    assert guard_with("ticket_checks:find_tickets").digest == guard_with(find_tickets).digest


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_detectors_run_in_a_forked_child():
    guard = guard_with(find_tickets)
    guard.check(TICKET)
    if not (child := os.fork()):
        try:
            os._exit(int(guard.check(TICKET).action != "redact"))
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
