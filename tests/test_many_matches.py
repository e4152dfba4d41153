"""Long texts, and texts that are full of matches."""

import asyncio
import threading

from support import MARKER, chat, rules_only

from guardrail import Decision, Guard
from guardrail._runtime.threads import MOST_THREADS
from guardrail.audit.reading import read_log
from guardrail.cascade.detector_pool import DetectorPool
from guardrail.cascade.replay import Forecaster, differences
from guardrail.conversation import editing
from guardrail_adapters import guarded
from guardrail_policies.scanner import Scanner

MASKS = {
    "rules": [
        {"id": "mail", "match": {"pii": "email"}, "action": "redact", "replacement": "M"},
        {"id": "word", "match": {"words": "cat"}, "action": "redact", "replacement": "W"},
    ]
}
TEXT = "a@b.co and cat, " * 3_000
MASKED = "M and W, " * 3_000


def test_every_match_is_redacted_in_its_place_but_the_record_is_capped(tmp_path):
    path = tmp_path / "audit.jsonl"
    decision = Guard(policy=MASKS, encoder="none", audit=path).check(chat(TEXT))
    assert decision.apply(chat(TEXT)) == chat(MASKED)
    (entry,) = read_log(path)
    findings = entry.record.evidence.findings
    assert len(findings) == len(decision.redactions) == 1_002
    assert sum(finding.matches for finding in findings) == 6_000
    assert path.stat().st_size < 200_000
    assert differences(entry.record, entry.policy) == []


def test_a_decision_that_was_stored_still_removes_every_match():
    stored = rules_only(MASKS).check(chat(TEXT)).model_dump_json()
    (message,) = Decision.model_validate_json(stored).apply(chat(TEXT))
    assert "@" not in message["content"]
    assert "cat" not in message["content"]


def test_a_forecast_from_the_text_has_the_same_cap(tmp_path):
    audit = {"path": tmp_path / "audit.jsonl", "text": True}
    Guard(policy=MASKS, encoder="none", audit=audit).check(chat(TEXT))
    (entry,) = read_log(audit["path"])
    forecast = Forecaster(entry.policy, DetectorPool({})).forecast(entry.record, entry.policy)
    assert [each.model_dump() for each in forecast.outcome.redactions] == [
        each.model_dump() for each in entry.record.redactions
    ]


def test_a_block_past_the_cap_still_blocks():
    block = {"id": "stop", "match": {"pattern": MARKER}, "action": "block"}
    guard = rules_only({"rules": [*MASKS["rules"], block]})
    assert guard.check(chat(TEXT + MARKER)).rules == ("stop",)


def test_a_stream_is_redacted_alike():
    @guarded(rules_only(MASKS))
    def speak(prompt):
        yield from (TEXT[start : start + 999] for start in range(0, len(TEXT), 999))

    assert "".join(speak("hi")) == MASKED


def test_many_edits_are_made_off_the_callers_thread(monkeypatch):
    threads = []
    redact = editing.redact
    monkeypatch.setattr(
        editing,
        "redact",
        lambda *given: threads.append(threading.current_thread()) or redact(*given),
    )
    assert guarded(rules_only(MASKS))(lambda prompt: TEXT)("hi") == MASKED
    assert [thread is threading.current_thread() for thread in threads] == [False]


def test_long_texts_share_a_few_threads(monkeypatch):
    threads = set()
    monkeypatch.setattr(Scanner, "scan", lambda *_: threads.add(threading.current_thread()) or ())
    guard = rules_only(MASKS)

    async def check_all():
        return await asyncio.gather(*(guard.acheck(chat(TEXT)) for _ in range(30)))

    asyncio.run(check_all())
    assert 1 <= len(threads) <= MOST_THREADS
    assert threading.current_thread() not in threads
