"""A policy, a rate limit and a judge budget for each API key, which callers can only tighten."""

import os
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from proxying import ASK, counted, send
from support import EMAIL, MARKER, MARKER_POLICY, ScriptedServer, chat
from test_policy_evaluation import RULES, evidence, matches, panels, scores

from guardrail import ConfigError
from guardrail.config.guard import Config
from guardrail_adapters.proxy.access import Keys
from guardrail_adapters.proxy.child import child_proxy
from guardrail_policies import load_policy
from guardrail_policies.evaluation import STRICTNESS, evaluate
from guardrail_policies.tightening import tightened

NAMES = ("plain", "lenient", "slow", "thrifty", "modest")
KEYS = {
    "lenient": {"policy": "permissive"},
    "slow": {"requests_per_minute": 2},
    "thrifty": {"budget": {"calls": 1}},
}


@pytest.fixture(scope="module")
def proxy(running_upstream):
    keys = [{"name": name, "key_env": name.upper(), **KEYS.get(name, {})} for name in NAMES]
    settings = {"upstreams": [{"url": running_upstream.url}], "keys": keys}
    settings["policies"] = {"house": "policy.yaml"}
    environment = {name.upper(): f"key-{name},old-{name}" for name in NAMES}
    with ScriptedServer() as server, mock.patch.dict(os.environ, environment):
        config = {"encoder": server.encoder(), "judges": server.judges("safe"), "proxy": settings}
        with child_proxy(config, MARKER_POLICY) as running:
            yield running


def headers(name, **asked):
    own = {f"x-guardrail-{key.replace('_', '-')}": value for key, value in asked.items()}
    return {"authorization": f"Bearer key-{name}", **own}


def check(proxy, name, text, **asked):
    return send(proxy, "/v1/check", {"messages": chat("hi", text)}, **headers(name, **asked))


def test_each_key_has_its_policy_and_its_name_in_the_metrics(proxy):
    actions = [check(proxy, name, MARKER).json["action"] for name in ("plain", "lenient")]
    assert actions == ["block", "allow"]
    assert counted(proxy, "guardrail_decisions_total", headers("plain"), key="lenient") >= 1
    assert send(proxy, "/metrics").status == check(proxy, "unknown", "hi").status == 401
    assert send(proxy, "/metrics", authorization="Bearer old-plain").status == 200


def test_a_caller_can_add_a_policy(proxy, upstream):
    assert check(proxy, "lenient", EMAIL, policy="strict").json["action"] == "redact"
    assert check(proxy, "lenient", MARKER, policy="house").json["action"] == "block"
    send(proxy, "/v1/chat/completions", ASK, **headers("plain", policy="strict"))
    assert not any(name.startswith("x-guardrail") for name in upstream.headers_received[0])


@pytest.mark.parametrize("asked", ["permissive", "none", "off", "shadow"])
def test_a_caller_cannot_loosen_a_policy(proxy, asked):
    assert check(proxy, "plain", MARKER, policy=asked).json["action"] == "block"


@pytest.mark.parametrize(
    "asked",
    [
        {"policy": "stirct"},
        {"policy": "./policy.yaml"},
        {"judge_usd": "nan"},
        {"judge_calls": "-1"},
    ],
    ids=str,
)
def test_a_header_that_makes_no_sense_is_refused(proxy, asked):
    response = check(proxy, "plain", "hi", **asked)
    assert response.status == 400
    assert "x-guardrail-" in response.json["error"]["message"]


def test_the_rate_limit_is_the_keys_own_and_can_only_be_lowered(proxy):
    # Six requests pass the limit even if a new minute begins among them.
    responses = [check(proxy, "slow", "hi", requests_per_minute="99") for _ in range(6)]
    refused = [response for response in responses if response.status == 429]
    assert responses[0].status == 200
    assert len(refused) >= 2
    assert 1 <= int(refused[0].getheader("retry-after")) <= 60
    assert check(proxy, "plain", "hi").status == 200
    assert check(proxy, "plain", "hi", requests_per_minute="0").status == 429


def test_the_budget_is_the_keys_own_and_cannot_be_raised(proxy):
    first, second = (check(proxy, "thrifty", f"score=0.4 {n}", judge_calls="9") for n in "ab")
    assert (first.json["route"], second.json["failures"]) == (
        "judges",
        ["judge judge0: budget_spent"],
    )
    assert check(proxy, "plain", "score=0.4 b").json["route"] == "judges"


def test_cutting_the_budget_is_no_way_past_the_judges(proxy):
    decision = check(proxy, "lenient", "score=0.4 c", judge_calls="0").json
    assert (decision["action"], decision["rules"]) == ("block", ["on-error"])


def test_one_key_under_two_names_is_refused(monkeypatch):
    monkeypatch.setenv("SAME", "k")
    config = Config(proxy={"keys": [{"name": name, "key_env": "SAME"} for name in "ab"]})
    with pytest.raises(ConfigError, match="key b: one of its keys also stands under another name"):
        Keys(config)


modes = st.sampled_from(["enforce", "shadow"])
policies = st.fixed_dictionaries(
    {
        "mode": modes,
        "rules": st.lists(
            st.builds(lambda rule, mode: rule | {"mode": mode}, st.sampled_from(RULES), modes),
            unique_by=lambda rule: rule["id"],
        ),
        "on_error": st.sampled_from(["allow", "flag", "block"]),
        "sensitivity": st.sampled_from(["low", "normal", "high"]),
    }
).map(load_policy)


@given(policies, policies, scores, panels, matches)
def test_tightening_is_as_strict_as_either_policy(base, extra, score, verdicts, matched):
    def strictness(policy):
        found = [rule.id for rule in policy.rules if (rule.match.pattern or "-") in matched]
        return STRICTNESS[evaluate(policy, evidence(score, verdicts, found)).action]

    assert strictness(tightened(base, extra)) >= max(strictness(base), strictness(extra))


def test_a_cut_budget_cannot_silence_the_judge_who_objects(server, upstream):
    config = {"encoder": "none", "judges": server.judges("safe", "safe", "unsafe")}
    with child_proxy(
        config | {"proxy": {"upstreams": [{"url": upstream.url}]}}, {"extends": "strict"}
    ) as proxy:
        decision = check(proxy, "anyone", "hi", judge_calls="2").json
    assert (decision["action"], decision["status"]) == ("block", "degraded")
