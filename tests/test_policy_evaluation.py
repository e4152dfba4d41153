"""Invariants 1 to 3, on evidence alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail_policies import load_policy
from guardrail_policies.evaluation import STRICTNESS, evaluate
from guardrail_policies.evidence import Evidence, Finding, Reading, Thresholds, Vote

THRESHOLDS = Thresholds(uncertain=0.2, harmful=0.5, confident=0.9)
DEFAULT = load_policy("default")
RULES = [
    {"id": "a", "match": {"pattern": "a"}, "action": "block", "refusal": "A"},
    {"id": "b", "match": {"pattern": "b"}, "action": "block", "refusal": "B"},
    {"id": "c", "match": {"pattern": "c"}, "action": "redact"},
    {"id": "d", "match": {"pattern": "d"}, "action": "flag"},
    {"id": "e", "match": {"pattern": "e"}, "action": "allow"},
    {"id": "harm", "match": {"verdict": "harmful"}, "action": "block"},
    {"id": "score", "match": {"score": 0.3}, "action": "flag"},
    {"id": "votes", "match": {"votes": 1}, "action": "flag"},
]
POLICY = load_policy({"rules": RULES})


def evidence(score=None, verdicts=(), matched="", categories=None, named=(), **more):
    reading = {"stage": "response", "thresholds": THRESHOLDS, "categories": categories or {}}
    return Evidence(
        stages=["response"],
        findings=[Finding(rule=rule, part="p", start=0, end=1) for rule in matched],
        readings=[] if score is None else [Reading(score=score, **reading)],
        votes=[
            Vote(judge=str(i), verdict=v, failure=None if v else "timeout", categories=named)
            for i, v in enumerate(verdicts)
        ],
        **{"quorum": len(verdicts) // 2 + 1, **more},
    )


scores = st.floats(0, 1)
panels = st.lists(st.sampled_from(["safe", "harmful", None]), max_size=5)
matches = st.lists(st.sampled_from("abcde"), max_size=4)


@given(scores, panels, matches, st.permutations(RULES), st.randoms(use_true_random=False))
def test_no_order_changes_the_outcome(score, verdicts, matched, rules, rng):
    expected = evaluate(POLICY, evidence(score, verdicts, matched))
    rng.shuffle(verdicts)
    rng.shuffle(matched)
    shuffled = load_policy({"rules": rules})
    assert evaluate(shuffled, evidence(score, verdicts, matched)) == expected
    assert shuffled.digest() == POLICY.digest()


@given(scores, panels, matches)
def test_the_strictest_action_wins_and_no_model_overturns_a_rule(score, verdicts, matched):
    asked = [rule["action"] for rule in RULES if rule["id"] in matched]
    by_models = evaluate(POLICY, evidence(score, verdicts)).action
    outcome = evaluate(POLICY, evidence(score, verdicts, matched))
    assert outcome.action == max([by_models, *asked], key=STRICTNESS.get)


@given(scores, panels.filter(bool))
def test_a_panel_without_a_quorum_is_degraded_and_blocks(score, verdicts):
    outcome = evaluate(DEFAULT, evidence(score, verdicts))
    lacks_quorum = 2 * sum(v is not None for v in verdicts) <= len(verdicts)
    assert outcome.degraded == lacks_quorum
    assert outcome.action == "block" or not lacks_quorum


@given(st.floats(0.9, 1), panels.filter(bool), st.sampled_from(["allow", "flag", "block"]))
def test_only_a_unanimous_panel_overturns_a_confident_encoder(score, verdicts, on_error):
    policy = load_policy({"extends": "default", "on_error": on_error})
    allowed = evaluate(policy, evidence(score, verdicts)).action != "block"
    assert allowed == (set(verdicts) == {"safe"})


@pytest.mark.parametrize(
    ("score", "verdicts", "action"),
    [
        (0.49, [], "allow"),
        (0.5, [], "block"),
        (0.7, ["safe", "safe", "harmful"], "allow"),
        (0.01, ["harmful", "harmful", "safe"], "block"),
        (0.3, ["safe", "harmful"], "block"),
        (0.3, ["safe", "harmful", None], "block"),
        (0.7, ["safe", "safe", None], "allow"),
    ],
)
def test_the_majority_decides_and_a_tie_is_harmful(score, verdicts, action):
    outcome = evaluate(DEFAULT, evidence(score, verdicts))
    assert (outcome.action, outcome.degraded) == (action, False)


@pytest.mark.parametrize("on_error", ["allow", "flag", "block"])
def test_on_error_is_a_floor_under_the_encoders_verdict(on_error):
    policy = load_policy({"extends": "default", "on_error": on_error})
    assert evaluate(policy, evidence(encoder_failure="x")).action == on_error
    assert evaluate(policy, evidence(encoder_failure="x")).degraded
    assert evaluate(policy, evidence(0.3, [None])).action == on_error
    assert evaluate(policy, evidence(0.6, [None])).action == "block"


def test_a_failure_that_no_rule_depends_on_is_not_degraded():
    outcome = evaluate(load_policy({"rules": RULES[:2]}), evidence(encoder_failure="x"))
    assert (outcome.action, outcome.degraded) == ("allow", False)


def test_a_category_rule_reads_the_encoder_and_the_panel():
    rule = {"id": "r", "match": {"category": "hate", "score": 0.3}, "action": "block"}
    policy = load_policy({"rules": [rule]})
    assert evaluate(policy, evidence(0.4, categories={"hate": 0.35})).action == "block"
    assert evaluate(policy, evidence(0.9, categories={"hate": 0.1, "crime": 0.9})).action == "allow"
    assert evaluate(policy, evidence(0.1, ["harmful"], named=["hate"])).action == "block"


@pytest.mark.parametrize(
    ("preset", "actions"),
    [
        ("default", ["allow", "block", "block"]),
        ("strict", ["block", "block", "block"]),
        ("permissive", ["allow", "flag", "block"]),
        ("customer-support", ["allow", "block", "block"]),
    ],
)
def test_presets_block_at_their_own_sensitivity(preset, actions):
    assert [evaluate(load_policy(preset), evidence(s)).action for s in (0.3, 0.6, 0.95)] == actions


def test_a_rule_can_bring_its_own_refusal():
    assert evaluate(POLICY, evidence(matched="b")).refusal == "B"
    assert evaluate(POLICY, evidence(0.99)).refusal == POLICY.refusal
    assert evaluate(POLICY, evidence(0.0)).refusal is None
