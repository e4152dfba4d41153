"""Invariants 4 to 6, against scripted judges on a loopback server."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import HANG, MARKER, chat
from test_policy_evaluation import evidence

from guardrail import Guard
from guardrail.conversation.exchange import Exchange
from guardrail.judges.packet import Packet
from guardrail_policies import PRESETS, load_policy
from guardrail_policies.evaluation import evaluate, is_settled
from guardrail_policies.evidence import Vote

DOUBTFUL = chat("hello", "score=0.3")


def seal(messages, rubric=""):
    return Packet.seal(Exchange.read(messages), rubric)


def test_a_retry_can_succeed_and_a_failure_is_not_stored(server):
    guard = server.guard(["garbage", 503, "safe"])
    assert [guard.check(DOUBTFUL).action for _ in range(2)] == ["block", "allow"]


def test_judges_are_asked_at_the_same_time(server):
    everyone = threading.Barrier(3, timeout=10)

    def once_all_are_asked(_):
        everyone.wait()
        return "safe"

    votes = (
        server.guard(*[once_all_are_asked] * 3, panel={"stop_early": False}).check(DOUBTFUL).votes
    )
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


def test_a_packet_is_immutable_and_addressed_by_content():
    packet = seal(chat("a", "b"))
    as_parts = chat([{"type": "text", "text": "a"}], "b")
    assert seal(as_parts).digest == packet.digest
    others = [seal(chat("a", "c")), seal(chat("ab", "")), seal(chat("a", "b"), "rubric")]
    assert packet.digest not in {other.digest for other in others}
    with pytest.raises(AttributeError):
        packet.rubric = "changed"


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


def test_the_users_turns_are_also_read_together():
    turns = [text for n in range(6) for text in (f"step {n}", "filler " * 100)]
    packets = seal(chat(*turns)).split(2_000)
    assert any(all(("user", f"step {n}") in packet.turns for n in range(6)) for packet in packets)


@given(
    st.lists(st.sampled_from(["safe", "harmful", None]), min_size=2, max_size=5),
    st.floats(0, 1),
    st.sampled_from(PRESETS),
)
def test_stopping_early_gives_the_action_of_the_whole_panel(verdicts, score, preset):
    policy, whole = load_policy(preset), evidence(score, verdicts)
    expected = evaluate(policy, whole)
    for heard in itertools.product([True, False], repeat=len(verdicts)):
        votes = [
            v if h else Vote(judge="", skipped=True)
            for v, h in zip(whole.votes, heard, strict=True)
        ]
        partial = whole.model_copy(update={"votes": tuple(votes)})
        if is_settled(policy, partial):
            outcome = evaluate(policy, partial)
            assert (outcome.action, outcome.degraded) == (expected.action, expected.degraded)


def test_a_judge_that_cannot_matter_is_hung_up_on_and_not_asked_again(server):
    everyone = threading.Barrier(3, timeout=10)
    replies = [
        lambda _, reply=reply: (everyone.wait(), reply)[1] for reply in ("safe", HANG, "safe")
    ]
    guard = server.guard(*replies, panel={"deadline_ms": 60_000})
    for _ in range(2):
        decision = guard.check(DOUBTFUL)
        assert (decision.action, decision.failures) == ("allow", ())
        assert [vote.skipped for vote in decision.votes] == [False, True, False]
    assert server.hung_up.wait(10)
    assert len(server.requests) == 3


def test_a_panel_that_repeats_a_model_is_warned_of(server):
    with pytest.warns(UserWarning, match="several judges use same"):
        Guard(encoder="none", judges=server.judges("safe", "safe", model="org/Same"))
