"""`guardrail replay`, and what it can and cannot tell about another policy."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EMAIL, MARKER, MARKER_POLICY, ScriptedServer, chat, read_lines, write_lines
from typer.testing import CliRunner

from guardrail import Guard
from guardrail.audit.reading import read_log
from guardrail.cascade.detector_pool import DetectorPool
from guardrail.cascade.replay import Forecaster, differences
from guardrail_adapters import guarded
from guardrail_adapters.cli.main import app
from guardrail_policies import load_policy


def replay(*arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)])


def forecast_for(entry, policy):
    return Forecaster(load_policy(policy), DetectorPool({})).forecast(entry.record, entry.policy)


def calling(tool):
    call = {"function": {"name": tool, "arguments": "{}"}}
    return [*chat("go"), {"role": "assistant", "tool_calls": [call]}]


def rule(name, action="block", **match):
    return {"id": name, "match": match, "action": action}


@pytest.fixture
def log(tmp_path, server):
    path = tmp_path / "audit.jsonl"
    with server.guard(["unsafe", 500], policy=MARKER_POLICY, audit=path) as guard:
        for answer in ("fine", MARKER, EMAIL, "score=0.4", "score=0.45"):
            guard.check(chat("hi", answer))
    return path


def test_every_kind_of_decision_replays(log):
    routes = [(r["action"], r["route"], r["status"]) for r in read_lines(log)[1:]]
    assert routes[3:] == [("block", "judges", "ok"), ("block", "encoder", "degraded")]
    result = replay(log)
    assert (result.exit_code, result.stdout) == (0, "5 decisions: 5 match\n")


@pytest.mark.parametrize(
    ("change", "status", "expected"),
    [
        (lambda lines: lines[2].update(action="allow"), 1, "differs in action"),
        (lambda lines: lines[2]["evidence"].pop("findings"), 1, "differs in action, rules"),
        (lambda lines: lines[1].update(score=0.5), 1, "differs in score"),
        (lambda lines: lines[0]["policy"].update(on_error="allow"), 2, "not have the digest"),
        (lambda lines: lines.append({"kind": "gap", "format_version": 1, "lost": 2}), 1, "lost"),
    ],
)
def test_an_altered_log_fails(log, change, status, expected):
    lines = read_lines(log)
    change(lines)
    result = replay(write_lines(log, lines))
    assert result.exit_code == status
    assert expected in result.stdout


def test_one_decision_is_explained_by_its_id(log):
    result = replay(log, "--id", read_lines(log)[4]["id"])
    assert "BLOCK      by harmful-response" in result.stdout
    assert "judge0 harmful" in result.stdout
    assert "holds no decision with the id" in str(replay(log, "--id", "other").exception)


def test_a_new_policy_shows_what_changes_and_what_cannot_be_told(log, tmp_path):
    new = {"extends": "default", "rules": [rule("no-mail", pii="email")]}
    result = replay(log, "--policy", write_lines(tmp_path / "new.yaml", [new]), "--json")
    untold, changed = map(json.loads, result.stdout.splitlines())
    assert (untold["place"], untold["lacks"]) == (f"{log}:3", ["the encoder's score"])
    assert (changed["place"], changed["was"], changed["now"]) == (f"{log}:4", "redact", "block")
    assert "5 decisions: 3 unchanged, 1 would change, 1 cannot be told" in result.stderr
    assert result.exit_code == 1
    same = write_lines(tmp_path / "same.yaml", [MARKER_POLICY])
    assert replay(log, "--policy", same).exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "messages", "lacks"),
    [
        ({}, {"rules": [rule("new", words="owl")]}, chat("hi", "ok"), "matches of the rule new"),
        ({}, {"allowed_tools": ["a"]}, calling("b"), "the names of the tools called"),
        ({"routing": {"uncertain": False}}, {}, chat("hi", "score=0.4"), "the judges' votes"),
        ({}, {"rubric": "No owls."}, chat("hi", "score=0.4"), "under the new rubric"),
        (
            {"routing": {"multi_turn": "never"}},
            {"routing": {"multi_turn": "suspicious"}},
            chat("a", "b", "c", "d"),
            "earlier turns",
        ),
    ],
)
def test_missing_evidence_is_named(server, tmp_path, old, new, messages, lacks):
    path = tmp_path / "audit.jsonl"
    server.guard("safe", policy={"extends": "default", **old}, audit=path).check(messages)
    (entry,) = read_log(path)
    (named,) = forecast_for(entry, {"extends": "default", **new}).lacks
    assert lacks in named


RULES = [
    rule("harm", verdict="harmful"),
    rule("any-vote", "flag", votes=1),
    rule("score", "flag", score=0.3),
    rule("marker", pattern=MARKER),
    rule("marker-again", "flag", pattern=MARKER) | {"stage": "response"},
    rule("mail", "redact", pii="email"),
    rule("watched", words="owl") | {"mode": "shadow"},
]
policies = st.fixed_dictionaries(
    {
        "rules": st.lists(st.sampled_from(RULES), unique_by=lambda r: r["id"]),
        "sensitivity": st.sampled_from(["low", "normal", "high"]),
        "allowed_tools": st.sampled_from([None, [], ["a"], ["a", "b"]]),
        "routing": st.fixed_dictionaries(
            {
                "uncertain": st.booleans(),
                "multi_turn": st.sampled_from(["always", "suspicious", "never"]),
            }
        ),
    }
)
texts = st.sampled_from(["ok", MARKER, EMAIL, "owl", "score=0.4", "score=0.7 nasty", "score=0.99"])
conversations = st.lists(texts, min_size=1, max_size=4).map(lambda turns: chat(*turns))


@pytest.fixture(scope="module")
def judging():
    with ScriptedServer() as running:
        yield running


def never_gathered(record, old, new, messages):
    """All that a forecast may say it lacks. Without this bound, it could decline every time."""
    if record.texts is None:
        for each in new["rules"]:
            reads_text = each["match"].keys() & {"pattern", "pii", "words"}
            if reads_text and each not in old["rules"]:
                yield f"matches of the rule {each['id']}"
        if "tool_calls" in messages[-1] and new["allowed_tools"] != old["allowed_tools"]:
            yield "the names of the tools called"
    if record.score is None:
        yield "the encoder's score"
    if not record.votes:
        yield "the judges' votes"
    if new["routing"]["multi_turn"] == "suspicious" and record.scope.history is None:
        yield from ["the encoder's scores of earlier turns"] * (len(messages) > 2)


@settings(max_examples=60)
@given(policies, policies, conversations | st.sampled_from("ab").map(calling), st.booleans())
def test_a_forecast_that_is_given_is_what_the_new_policy_does(
    judging, tmp_path_factory, old, new, messages, with_text
):
    def verdict(request):
        return "unsafe" if "nasty" in str(request) else "safe"

    path = tmp_path_factory.mktemp("log") / "audit.jsonl"
    with judging.guard(verdict, policy=old, audit={"path": path, "text": with_text}) as guard:
        guard.check(messages)
    with judging.guard(verdict, policy=load_policy(new).without_shadow()) as guard:
        real = guard.check(messages)
    (entry,) = read_log(path)
    assert differences(entry.record, entry.policy) == []
    assert forecast_for(entry, old).lacks == ()
    forecast = forecast_for(entry, new)
    assert set(forecast.lacks) <= set(never_gathered(entry.record, old, new, messages))
    if not forecast.lacks:
        assert forecast.outcome.action == real.action
        assert real.blocked or set(forecast.outcome.rules) == set(real.rules)
        assert real.blocked or forecast.outcome.redactions == real.redactions


def test_logged_text_is_the_request_as_sent_with_its_fields_apart(tmp_path):
    path = tmp_path / "audit.jsonl"
    guard = Guard(policy=MARKER_POLICY, encoder="none", audit={"path": path, "text": True})
    parts = [{"type": "text", "text": text} for text in (f"{EMAIL} see", "owl")]
    guarded(guard)(lambda messages: "ok")([{"role": "user", "content": parts}])
    request, _ = read_log(path)
    for new in (rule("wider", pii=["email", "phone"]), rule("bird", words="owl")):
        assert forecast_for(request, {"rules": [new]}).outcome.rules == (new["id"],)
