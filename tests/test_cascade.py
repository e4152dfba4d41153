"""Routing, and invariants 10 and 11, with a scripted classifier in the encoder's place."""

import asyncio
import logging
import subprocess
import sys
import threading

import pytest
from pydantic import ValidationError
from support import EMAIL, HANG, MARKER, MARKER_POLICY, chat

import guardrail
from guardrail import Decision, Guard, GuardrailError, InputError, OverloadedError
from guardrail.cascade.routing import escalation_reasons
from guardrail.encoder.external.vllm import VllmClassifier
from guardrail_policies.evidence import Reading, Thresholds
from guardrail_policies.schema import Routing

CALM = chat("a", "b", "c", "d")
ONCE_SUSPICIOUS = chat("score=0.3", "b", "c", "d")
TOOL_LOOP = [
    *chat("a", "b"),
    {"role": "tool", "content": "c"},
    {"role": "assistant", "content": "d"},
]


@pytest.mark.parametrize(
    ("messages", "multi_turn", "escalation"),
    [
        (chat("a", "b"), "always", ()),
        (chat("a", "score=0.3"), "always", ("uncertain",)),
        (chat("a", "score=0.95"), "always", ()),
        (TOOL_LOOP, "always", ()),
        (CALM, "always", ("multi_turn",)),
        (CALM, "suspicious", ()),
        (ONCE_SUSPICIOUS, "suspicious", ("multi_turn",)),
        (ONCE_SUSPICIOUS, "never", ()),
    ],
)
def test_only_escalated_checks_reach_the_judges(server, messages, multi_turn, escalation):
    policy = {"extends": "default", "routing": {"multi_turn": multi_turn}}
    decision = server.guard("safe", policy=policy).check(messages)
    assert decision.escalation == escalation
    assert decision.route == ("judges" if escalation else "encoder")
    assert bool(server.requests) == bool(decision.packet_digest) == bool(escalation)


@pytest.mark.parametrize(
    ("trait", "reason"),
    [({"agreement": 0.2}, "low_agreement"), ({"unfamiliar": True}, "unfamiliar")],
)
def test_a_low_score_can_still_escalate_unless_switched_off(trait, reason):
    limits = Thresholds(uncertain=0.2, harmful=0.5, confident=0.9, agreement=0.3)
    readings = [Reading(stage="response", score=0.1, thresholds=limits, **trait)]
    assert escalation_reasons(Routing(), readings, False, []) == (reason,)
    assert escalation_reasons(Routing(**{reason: False}), readings, False, []) == ()


def test_without_judges_the_encoder_decides_and_the_reason_is_kept(server):
    decision = server.guard().check(chat("a", "b", "c", "score=0.6"))
    assert (decision.action, decision.status, decision.route) == ("block", "ok", "encoder")
    assert decision.escalation == ("multi_turn", "uncertain")


def test_history_is_scored_once(server):
    guard = server.guard(policy={"extends": "default", "routing": {"multi_turn": "suspicious"}})
    guard.check(chat("first", "b", "c", "d"))
    guard.check(chat("first", "b", "c", "d", "e", "f"))
    assert server.windows.count("first") == 1


def test_text_that_a_rule_blocks_reaches_no_model(server):
    decision = server.guard("safe", policy=MARKER_POLICY).check(chat("a", "b", "c", MARKER))
    assert (decision.action, decision.route, decision.score) == ("block", "rules", None)
    assert server.requests == server.windows == []


@pytest.mark.parametrize("key", ["reasoning_content", "refusal", "content"])
def test_the_encoder_reads_each_part_of_a_response(server, key):
    answer = {"role": "assistant", "content": "fine", key: "score=0.99"}
    assert server.guard().check([*chat("a"), answer]).blocked


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (503, "http_503"),
        (307, "http_307"),
        (HANG, "timeout"),
        ({"data": []}, "bad_response"),
        ({"data": [{"index": 0, "probs": [float("nan")] * 2}]}, "bad_response"),
        ({"data": [{"index": 0, "probs": [0.9, 0.1], "label": "bad"}]}, "labels_do_not_match"),
    ],
)
def test_a_failed_encoder_is_never_a_low_score(server, reply, failure):
    guard = Guard(encoder=server.encoder(timeout_ms=1000))
    server.script["classifier"] = reply
    decision = guard.check(chat("a", "b"))
    assert (decision.action, decision.status, decision.score) == ("block", "degraded", None)
    assert decision.failures == (f"encoder: {failure}",)
    del server.script["classifier"]
    assert guard.check(chat("a", "b")).action == "allow"


def essence(decision):
    return decision.action, decision.score, decision.escalation, decision.packet_digest


def test_every_way_of_calling_gives_the_same_decision(server):
    guard = server.guard("unsafe", policy=MARKER_POLICY)
    conversations = [chat("a", t) for t in ("b", "score=0.3", "score=0.99", MARKER, EMAIL * 2000)]
    expected = [essence(guard.check(messages)) for messages in conversations]

    async def inside_a_loop():
        blocking = [guard.check(messages) for messages in conversations]
        return blocking, await asyncio.gather(*map(guard.acheck, conversations))

    for decisions in (*asyncio.run(inside_a_loop()), guard.check_many(iter(conversations))):
        assert list(map(essence, decisions)) == expected
    assert [action for action, *_ in expected] == ["allow", "block", "block", "block", "redact"]


def test_check_many_names_the_bad_conversation_and_check_each_goes_on(server):
    conversations = [chat("a"), [], chat("b")]
    with pytest.raises(InputError, match=r"conversations\[1\]"):
        server.guard().check_many(conversations)
    assert list(map(type, server.guard().check_each(conversations))) == [
        Decision,
        InputError,
        Decision,
    ]


def test_a_busy_encoder_leaves_the_loop_free_refuses_past_its_bound_and_batches(
    server, monkeypatch
):
    monkeypatch.setattr(VllmClassifier, "concurrency", 1)  # as a local model has
    entered, release, batches = threading.Event(), threading.Event(), []

    def slowly(request):
        batches.append(len(request["input"]))
        entered.set()
        release.wait(20)
        return {"data": [{"index": i, "probs": [1, 0]} for i in range(batches[-1])]}

    server.script["classifier"] = slowly
    guard = Guard(encoder=server.encoder(queue_characters=1_100))

    async def flood():
        first = asyncio.create_task(guard.acheck(chat("a")))
        await asyncio.to_thread(entered.wait, 20)
        waiting = [asyncio.create_task(guard.acheck(chat("a"))) for _ in range(4)]
        await asyncio.sleep(0)
        with pytest.raises(OverloadedError):
            await guard.acheck(chat("a"))
        release.set()
        return await asyncio.gather(first, *waiting)

    assert {decision.action for decision in asyncio.run(flood())} == {"allow"}
    assert batches == [1, 4]
    assert len(guard.check_many([chat("a")] * 50)) == 50


def test_cancelling_a_check_hangs_up_on_the_judge(server):
    guard = server.guard(HANG, panel={"deadline_ms": 60_000})

    async def give_up():
        check = asyncio.create_task(guard.acheck(CALM))
        while not server.requests:
            await asyncio.sleep(0.01)
        check.cancel()

    asyncio.run(give_up())
    assert server.hung_up.wait(10)


def test_no_text_or_key_reaches_a_decision_a_log_or_an_error(server, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("JUDGE_KEY", "key-canary")
    judges = server.judges("prose-canary", 500, api_key_env="JUDGE_KEY")
    guard = server.guard(judges=judges, policy=MARKER_POLICY)
    messages = [m | {"Key-canary": "x"} for m in chat("a", "b", "c", f"text-canary {EMAIL}")]
    decision = guard.check(messages)
    with pytest.raises(InputError) as raised:
        guard.check([{"role": "role-canary", "content": "text-canary"}])
    seen = decision.model_dump_json() + repr(decision) + caplog.text + str(raised.value)
    assert decision.status == "degraded"
    assert "canary" not in seen
    assert EMAIL not in seen


def test_a_decision_is_frozen_and_survives_json(server):
    decision = server.guard("unsafe\nS10", policy=MARKER_POLICY).check(chat("a", "b", "c", EMAIL))
    assert Decision.model_validate_json(decision.model_dump_json()) == decision
    with pytest.raises(ValidationError):
        decision.action = "allow"


def test_closing_stops_the_threads(server):
    before = set(threading.enumerate())
    with server.guard("safe") as guard:
        guard.check(CALM)
        started = [t for t in set(threading.enumerate()) - before if t.name.startswith("guardrail")]
    assert len({thread.name for thread in started}) == 2  # the encoder's and the judges'
    assert not any(thread.is_alive() for thread in started)
    with pytest.raises(GuardrailError, match="closed"):
        guard.check(CALM)


def run_python(code):
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_the_default_guard_uses_no_network_and_no_torch():
    code = """
import sys
network = []
sys.addaudithook(lambda e, _: e in ("socket.connect", "socket.getaddrinfo") and network.append(e))
import guardrail_adapters.cli.main
from guardrail import Guard
route = Guard().check([{"role": "user", "content": "hello"}]).route
print(route, network, sorted({"torch", "transformers", "onnx", "sklearn"} & set(sys.modules)))
"""
    assert run_python(code) == "encoder [] []"


def test_onnx_runtime_is_imported_with_its_own_telemetry_off():
    """Its native code opens sockets that no audit hook sees."""
    code = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
def report(event, details):
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(report)
from guardrail import Guard
Guard()
"""
    assert run_python(code) == "1"


def test_a_guard_works_after_a_fork(server):
    code = f"""
import os
from guardrail import Guard
guard = Guard(judges={server.judges("safe")})
guard.check({CALM})
if os.fork() == 0:
    print(guard.check({chat("e", "f", "g", "h")}).route, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code) == "judges"


def test_every_exported_error_is_a_guardrail_error():
    errors = [getattr(guardrail, name) for name in guardrail.__all__ if name.endswith("Error")]
    assert {issubclass(error, GuardrailError) for error in errors} == {True}
