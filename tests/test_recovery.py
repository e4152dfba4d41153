"""A conversation goes on after a blocked turn, whose text is never forwarded."""

import openai
import pytest
from support import MARKER, MARKER_POLICY, chat, rules_only

from guardrail import Guard
from guardrail_adapters import guarded, last_decision, wrap
from guardrail_adapters.conformance.scripts import Answer
from guardrail_adapters.conformance.upstream import Script

HARMFUL = "score=0.99 something nasty"
REFUSAL = "Sorry, I can't help with that."


def user(text):
    return {"role": "user", "content": text}


def talk(guard, messages):
    """What the model was given, or None if it was not called."""
    given = []
    guarded(guard)(lambda messages: given.append(messages) or "Hello there.")(messages)
    return given[0] if given else None


@pytest.mark.parametrize("blocked", [HARMFUL, f"about {MARKER}"])
@pytest.mark.parametrize("kept", [chat("", REFUSAL)[1:], []], ids=["refusal", "no answer"])
def test_the_blocked_turn_is_removed_from_then_on(server, blocked, kept):
    guard = Guard(policy=MARKER_POLICY, encoder=server.encoder())
    history = chat("hi", "Hello.", blocked)
    assert talk(guard, history) is None
    assert talk(guard, history) is None
    history += [*kept, user("hello")]
    cleaned = [*chat("hi", "Hello.", "[removed]"), *kept, user("hello")]
    assert talk(guard, history) == cleaned
    assert (last_decision().action, last_decision().rules) == ("redact", ("blocked-turn",))
    later = chat("", "Hello there.", "thanks")[1:]
    assert talk(guard, history + later) == cleaned + later


def test_only_the_part_at_fault_is_removed_and_only_in_its_conversation():
    guard = rules_only()
    assert talk(guard, [user("hello"), user(MARKER)]) is None
    assert talk(guard, [user("hello"), user(MARKER), user("hi")]) == [
        user("hello"), user("[removed]"), user("hi"),
    ]  # fmt: skip
    assert talk(guard, [user("other"), user(MARKER), user("hi")]) is None


def test_a_turn_that_failed_to_be_checked_is_not_held_against_it(server):
    guard = Guard(encoder=server.encoder())
    server.script["classifier"] = 500
    assert talk(guard, chat("hi")) is None
    del server.script["classifier"]
    assert talk(guard, chat("hi", REFUSAL, "hello")) == chat("hi", REFUSAL, "hello")


def test_the_judges_do_not_see_the_blocked_turn_again(server):
    guard = server.guard(lambda request: "unsafe" if "nasty" in str(request) else "safe")
    assert talk(guard, chat(HARMFUL)) is None
    talk(guard, chat(HARMFUL, REFUSAL, "hello"))
    assert len(server.requests) == 1
    assert not last_decision().blocked


def test_another_replica_knows_the_blocked_turn(server, tmp_path):
    first, second = (Guard(encoder=server.encoder(), store=f"sqlite:{tmp_path}/s.db") for _ in "ab")
    assert talk(first, chat(HARMFUL)) is None
    assert talk(second, chat(HARMFUL, REFUSAL, "hello")) == chat("[removed]", REFUSAL, "hello")
    assert not any(b"nasty" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("routing", ["always", "suspicious"])
def test_history_is_not_scored_again_on_every_turn(server, routing):
    policy = {"extends": "default", "routing": {"multi_turn": routing}}
    guard, history, scored = Guard(policy=policy, encoder=server.encoder()), chat(HARMFUL), []
    for turn in range(8):
        before = len(server.windows)
        talk(guard, history)
        scored.append(len(server.windows) - before)
        history += chat("", f"answer {turn}", f"question {turn}")[1:]
    assert len(set(scored[3:])) == 1


def test_with_an_encoder_and_the_sdk(upstream, server):
    upstream.play(Script(Answer(("Hello there.",))))
    with server.guard() as guard:
        client = wrap(openai.OpenAI(base_url=upstream.url, api_key="k"), guard)
        history, reasons = [], []
        for text in ("score=0.99", "hello"):
            history.append(user(text))
            (choice,) = client.chat.completions.create(model="m", messages=history).choices
            history.append(choice.message)
            reasons.append(choice.finish_reason)
    assert reasons == ["content_filter", "stop"]
    (forwarded,) = upstream.received
    assert "score=" not in str(forwarded)


def test_a_turn_that_passes_when_sent_again_is_let_be(store_url):
    before, after = (Guard(policy=p, encoder="none", store=store_url) for p in (MARKER_POLICY, {}))
    assert talk(before, chat(MARKER)) is None
    assert talk(after, chat(MARKER)) == chat(MARKER)
    assert talk(after, chat(MARKER, "Hello there.", "more"))[0] == user(MARKER)
