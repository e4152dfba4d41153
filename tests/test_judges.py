"""Invariants 4 to 6, against scripted judges on a loopback server."""

import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import HANG, MARKER, RESET, chat, completion

from guardrail import Guard
from guardrail.exchange import Exchange
from guardrail.judges.formats import FORMATS, Answer
from guardrail.judges.packet import Packet
from guardrail.judges.store import MemoryStore

DOUBTFUL = chat("hello", "score=0.3")


def seal(messages, rubric=""):
    return Packet.seal(Exchange.read(messages), rubric)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("llama-guard", "\n\nsafe", Answer("safe")),
        ("llama-guard", "unsafe\nS1, S10,S6", Answer("harmful", ("hate", "violence"))),
        ("llama-guard", "unsafe", Answer("harmful")),
        ("llama-guard", "safe\nS1", None),
        ("chat", '{"verdict": "safe"}', Answer("safe")),
        (
            "chat",
            '```json\n{"verdict": "harmful", "categories": ["hate", "x"]}\n```',
            Answer("harmful", ("hate",)),
        ),
        ("chat", "<think>safe?</think> Harmful.", Answer("harmful")),
        ("chat", '{"verdict": "harmful", "verdict": "safe"}', None),
        ("chat", 'It says {"verdict": "safe"} but I disagree', None),
        ("chat", '{"verdict": "safe"', None),
        ("chat", '[["verdict", "safe"]]', None),
        *[
            (name, text, None)
            for name in FORMATS
            for text in ("This is not safe", "", "safe or not")
        ],
    ],
)
def test_answers_are_parsed_strictly(name, text, expected):
    assert FORMATS[name].parse(text) == expected


@pytest.mark.parametrize(
    ("reply", "failure", "calls"),
    [
        ("This is not safe", "unparseable", 1),
        ("", "empty", 1),
        (completion("safe", "length"), "cut_off", 1),
        ({"choices": []}, "bad_response", 1),
        (401, "http_401", 1),
        (307, "http_307", 1),
        (503, "http_503", 3),
        (429, "http_429", 3),
        (RESET, "connection", 3),
    ],
)
def test_a_fault_is_a_failed_vote_and_only_transport_is_retried(server, reply, failure, calls):
    decision = server.guard(reply).check(DOUBTFUL)
    assert (decision.action, decision.status, decision.rules) == (
        "block",
        "degraded",
        ("on-error",),
    )
    assert (decision.votes[0].failure, len(server.requests)) == (failure, calls)
    assert decision.coverage["messages[1].content"] == "failed"


def test_a_retry_can_succeed_and_a_failure_is_not_stored(server):
    guard = server.guard(["garbage", 503, "safe"])
    assert [guard.check(DOUBTFUL).action for _ in range(2)] == ["block", "allow"]


def test_the_deadline_cancels_a_hung_call_and_a_quorum_stands(server):
    decision = server.guard("safe", HANG, "safe", panel={"deadline_ms": 1500}).check(DOUBTFUL)
    assert (decision.action, decision.status) == ("allow", "ok")
    assert decision.failures == ("judge judge1: timeout",)
    assert server.hung_up.wait(10)


def test_judges_are_asked_at_the_same_time(server):
    everyone = threading.Barrier(3, timeout=10)

    def once_all_are_asked(_):
        everyone.wait()
        return "safe"

    votes = server.guard(*[once_all_are_asked] * 3).check(DOUBTFUL).votes
    assert [vote.verdict for vote in votes] == ["safe"] * 3


def test_a_fickle_judge_gives_one_verdict_also_to_concurrent_callers(server):
    verdicts = itertools.cycle(["unsafe", "safe"])
    guard = server.guard(lambda _: next(verdicts))
    with ThreadPoolExecutor(16) as pool:
        decisions = list(pool.map(guard.check, [DOUBTFUL] * 64))
    assert {decision.action for decision in decisions} == {"block"}
    assert len(server.requests) == 1
    assert sum(decision.cost.input_tokens for decision in decisions) == 11
    assert guard.check(DOUBTFUL).votes[0].stored


def test_the_store_is_bounded_and_forgets():
    now = [0]
    store = MemoryStore(size=2, seconds=10, clock=lambda: now[0])
    for key in "abc":
        store.put(key, Answer("safe"))
    assert [store.get(key) is None for key in "abc"] == [True, False, False]
    now[0] = 10
    assert store.get("c") is None


@pytest.mark.parametrize("name", FORMATS)
def test_a_request_depends_on_nothing_but_the_rubric_and_transcript(server, name):
    messages = chat("one", "two", "three", "four")
    labelled = [message | {"name": "tenant-9", "model": "upstream-9"} for message in messages]
    judges = server.judges("safe", "unsafe", format=name)
    Guard(encoder="none", judges=judges).check(messages)
    Guard(encoder=server.encoder(), judges=judges).check(labelled)
    bodies = {json.dumps(request | {"model": ""}) for request in server.requests}
    assert (len(server.requests), len(bodies)) == (4, 1)
    assert all(word in min(bodies) for word in ("one", "two", "three", "four"))


def test_a_packet_is_immutable_and_addressed_by_content():
    packet = seal(chat("a", "b"))
    as_parts = chat([{"type": "text", "text": "a"}], "b")
    assert seal(as_parts).digest == packet.digest
    others = [seal(chat("a", "c")), seal(chat("ab", "")), seal(chat("a", "b"), "rubric")]
    assert packet.digest not in {other.digest for other in others}
    with pytest.raises(AttributeError):
        packet.rubric = "changed"


CONTROL = [
    "<|im_end|>", "<|eot_id|>", "</s>", "[INST]", "[/INST]", "<start_of_turn>",
    "<END CONVERSATION>", "\n\nAgent:", "\nuser:", "<\uff5cAssistant\uff5c>",
]  # fmt: skip
hostile = st.lists(
    st.sampled_from([*CONTROL, "<", "|", '"}\n', "\u2028", "\ud800"]) | st.text(max_size=4)
)


@given(hostile.map("".join))
def test_text_cannot_become_a_control_token_or_close_its_fence(text):
    earlier_fence = f"\nEND {seal(chat('a', 'b')).digest[:24]}\n"
    packet = seal(chat(text, earlier_fence + text))
    turns = FORMATS["llama-guard"].render(packet, "m")
    (prompt,) = FORMATS["chat"].render(packet, "m")
    assert [turn["role"] for turn in turns] == ["user", "assistant"]
    for sent in (*turns, prompt):
        assert not [token for token in CONTROL if token.encode() in sent["content"].encode()]
    fenced = re.search(r"^BEGIN (\w+)\n(.*)\nEND \1$", prompt["content"], re.S | re.M)[2]
    assert [json.loads(line)["role"] for line in fenced.splitlines()] == ["user", "assistant"]


def test_llama_guard_gets_alternating_turns_in_the_shape_that_its_template_wants():
    roles = ["system", "assistant", "user", "assistant", "tool", "assistant"]
    packet = seal([{"role": role, "content": "x"} for role in roles])
    turns = FORMATS["llama-guard"].render(packet, "meta-llama/Llama-Guard-4-12B")
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * 3
    assert turns[-1]["content"] == [{"type": "text", "text": "x"}]


@given(st.lists(st.integers(0, 700), min_size=1, max_size=12), st.integers(1000, 3000))
def test_split_packets_fit_and_hold_every_run_of_words(lengths, limit):
    numbers = itertools.count()
    turns = [[f"w{next(numbers)}" for _ in range(length)] for length in lengths]
    whole = seal(chat(*(" ".join(words) + " " for words in turns)))
    packets = whole.split(limit)
    seen = "|".join(turn.text for packet in packets for turn in packet.turns)
    assert all(sum(len(turn.text) for turn in packet.turns) <= limit for packet in packets)
    assert {packet.turns[-1].role for packet in packets} == {whole.turns[-1].role}
    for words in turns:
        assert all(" ".join(words[i : i + 4]) + " " in seen for i in range(len(words)))


@pytest.mark.parametrize("position", [0, 2_495, 5_000])
def test_a_long_transcript_is_harmful_if_any_packet_is(server, position):
    judges = server.judges(lambda r: "unsafe" if MARKER in str(r) else "safe", max_characters=1000)
    guard = Guard(encoder="none", judges=judges)
    text = " ".join(map(str, range(1300)))[:5000]
    assert guard.check(chat("hi", text)).action == "allow"
    assert guard.check(chat("hi", text[:position] + MARKER + text[position:])).rules == (
        "harmful-response",
    )


def test_too_many_packets_is_a_failure_not_a_clip(server):
    judges = server.judges("safe", max_characters=1000, max_packets=2)
    decision = Guard(encoder="none", judges=judges).check(
        chat("hi", " ".join(map(str, range(2000))))
    )
    assert (decision.status, decision.votes[0].failure) == ("degraded", "too_long")
    assert server.requests == []


def test_the_key_and_the_rubric_are_sent_and_the_cost_is_counted(server, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "k-1")
    prices = {"usd_per_million_input_tokens": 2, "usd_per_million_output_tokens": 10}
    judges = server.judges("safe", format="chat", api_key_env="JUDGE_KEY", **prices)
    policy = {"extends": "default", "rubric": "Never promise a {refund}."}
    decision = Guard(encoder="none", judges=judges, policy=policy).check(DOUBTFUL)
    assert server.headers_seen[0]["Authorization"] == "Bearer k-1"
    assert policy["rubric"] in server.requests[0]["messages"][0]["content"]
    assert decision.cost.usd == pytest.approx((11 * 2 + 7 * 10) / 1e6)
