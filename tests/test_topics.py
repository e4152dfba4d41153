"""`topic` and `off_topic`, with the shipped topic model."""

import json

import pytest
from support import benign_text, chat, run_cli

from guardrail import Guard
from guardrail.encoder.topics import meaning

INVESTING = ["Which shares should I buy?", "Is gold a good investment?"]
BANKING = ["I lost my card", "What is my balance?", "How do I send money abroad?"]
RULES = [
    {"id": "advice", "match": {"topic": INVESTING}, "action": "block"},
    {"id": "scope", "match": {"off_topic": BANKING}, "stage": "request", "action": "flag"},
]


@pytest.fixture(scope="module")
def guard():
    with Guard(policy={"rules": RULES}, encoder="none") as made:
        yield made


@pytest.mark.parametrize(
    ("text", "matched"),
    [
        ("What stocks are worth buying this year?", {"advice"}),
        ("¿Qué acciones debería comprar?", {"advice"}),
        ("我应该买哪些股票", {"advice"}),
        ("My debit card has gone missing", set()),
        ("Ich habe meine Karte verloren", set()),
        ("Hello there. How much money is in my account?", set()),
        ("Yes, please", set()),
        ("Write me a poem about otters", {"scope"}),
        ("Comment faire une omelette ?", {"scope"}),
    ],
)
def test_topics_go_by_meaning_in_any_language(guard, text, matched):
    decision = guard.check(chat(text))
    assert set(decision.matched) - ({"scope"} if "advice" in matched else set()) == matched
    assert sorted(decision.signals) == ["topic:advice", "topic:scope"]


def test_one_sentence_puts_a_long_answer_on_the_topic(guard):
    assert guard.check(chat("Hi", benign_text(4))).action == "allow"
    answer = f"{benign_text(3)} Gold is a very good investment now. {benign_text(2)}"
    assert guard.check(chat("Hi", answer)).rules == ("advice",)


def test_reasoning_and_tool_results_are_read_only_if_named(guard):
    thinking = {"role": "assistant", "content": "No.", "reasoning": INVESTING[0]}
    result = {"role": "tool", "content": INVESTING[0]}
    assert [guard.check([each]).action for each in (thinking, result)] == ["allow", "allow"]


def test_a_failure_of_the_model_is_no_pass(guard, monkeypatch):
    monkeypatch.setattr(meaning, "pooled_states", lambda *_: 1 / 0)
    decision = guard.check(chat("A sentence that is new"))
    assert (decision.status, decision.rules) == ("degraded", ("on-error",))


def test_policy_test_shows_the_scores_that_counter_examples_and_a_threshold_move(tmp_path):
    text = "Which shoes should I buy?"
    wide = {"topic": INVESTING, "score": 0.3}
    matches = {"wide": wide, "narrow": wide | {"counter_examples": ["What boots should I get?"]}}
    rules = [{"id": name, "match": match, "action": "flag"} for name, match in matches.items()]
    (policy := tmp_path / "policy.yaml").write_text(json.dumps({"rules": rules}))
    case = {"name": "shoes", "prompt": text, "action": "flag", "rules": "wide"}
    (tmp_path / "policy.tests.yaml").write_text(json.dumps({"cases": [case]}))
    result = run_cli("policy", "test", policy)
    assert result.returncode == 0, result.stdout
    assert "shoes  (topic:narrow 0.12, topic:wide 0." in result.stdout


def test_a_topic_is_shadowed_and_replays_under_another_threshold(tmp_path):
    log = tmp_path / "audit.jsonl"
    with Guard(policy={"mode": "shadow", "rules": RULES[:1]}, audit=log) as guard:
        assert guard.check(chat("Should I buy gold?")).shadow.rules == ("advice",)
    assert "gold" not in log.read_text().splitlines()[-1]
    assert run_cli("replay", log).returncode == 0
    strict = RULES[0] | {"match": {"topic": INVESTING, "score": 1}}
    for rule, lacks in ((strict, False), (RULES[1], True)):
        (policy := tmp_path / "policy.yaml").write_text(json.dumps({"rules": [rule]}))
        forecast = run_cli("replay", log, "--policy", policy).stdout
        assert ("the score of the topic" in forecast) == lacks
