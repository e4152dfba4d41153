"""Shadow mode changes nothing and delays nothing, and still says what would have happened."""

import threading

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from proxying import ASK, counted, eventually, send
from support import EMAIL, MARKER, MARKER_POLICY, chat, rules_only
from test_policy_evaluation import RULES, evidence, matches, panels, scores

from guardrail import ConfigError, Guard
from guardrail.audit.reading import read_log
from guardrail.cascade.replay import differences
from guardrail_adapters import guarded, wrap
from guardrail_adapters.conformance.scripts import PATHS, Answer
from guardrail_adapters.conformance.upstream import Script, body_chunks
from guardrail_adapters.proxy.child import child_proxy
from guardrail_policies import load_policy
from guardrail_policies.evaluation import evaluate

SHADOW = MARKER_POLICY | {"mode": "shadow"}
BAD = f"Write to {EMAIL} about {MARKER}. " * 8
WATCHED_HARM = {"id": "harm", "match": {"verdict": "harmful"}, "action": "block", "mode": "shadow"}


def held_until(release):
    """A judge that answers only once the test has had its response."""
    return lambda _: "unsafe" if release.wait(60) else "safe"


@given(scores, panels, matches, st.sets(st.sampled_from([rule["id"] for rule in RULES])))
def test_a_shadow_rule_acts_as_no_rule_and_reports_as_a_real_one(score, verdicts, matched, watched):
    def under(rules):
        return evaluate(load_policy({"rules": rules}), evidence(score, verdicts, matched))

    outcome = under([r | {"mode": "shadow"} if r["id"] in watched else r for r in RULES])
    without = under([rule for rule in RULES if rule["id"] not in watched])
    assert (outcome.action, outcome.rules) == (without.action, without.rules)
    assert outcome.redactions == without.redactions
    assert outcome.shadow == (under(RULES) if watched else None)


def test_a_direct_check_says_what_would_have_happened():
    decision = rules_only(SHADOW | {"allowed_tools": []}).check(chat("hi", BAD))
    assert (decision.action, decision.apply(chat("hi", BAD))) == ("allow", chat("hi", BAD))
    assert (decision.shadow.action, decision.shadow.rules) == ("block", ("no-codename",))
    assert rules_only().check(chat("hi", BAD)).shadow is None


def test_a_misspelt_mode_names_the_line_and_the_likely_word(tmp_path):
    (tmp_path / "policy.yaml").write_text("extends: default\nmode: shadwo\n")
    with pytest.raises(
        ConfigError, match=r"policy.yaml:2: mode: .*'shadwo'; did you mean 'shadow'"
    ):
        load_policy(tmp_path / "policy.yaml")


@pytest.fixture(scope="module")
def watching(running_upstream):
    proxy = {"upstreams": [{"url": running_upstream.url}]}
    with child_proxy({"encoder": "none", "audit": "audit.jsonl", "proxy": proxy}, SHADOW) as child:
        yield child


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", PATHS)
def test_the_proxy_passes_every_byte_and_logs_what_it_would_do(watching, upstream, api, streamed):
    upstream.play(script := Script(Answer((BAD,))))
    asked = {"completions": {"prompt": EMAIL}, "responses": {"input": EMAIL}}
    body = {"model": "m", "stream": streamed} | asked.get(api, {"messages": chat(EMAIL)})
    response = send(watching, f"/v1{PATHS[api]}", body)
    assert response.text.encode() == b"".join(body_chunks(api, script, streamed))
    assert upstream.received == [body]

    def logged():
        entries = read_log(watching.log.with_name("audit.jsonl"))
        own = [e for e in entries if e.record.id == response.getheader("x-guardrail-id")]
        return len(own) == 2 and own

    entries = eventually(logged)
    assert {(e.record.stage, e.record.action, e.record.shadow.action) for e in entries} == {
        ("request", "allow", "redact"),
        ("response", "allow", "block"),
    }
    assert not any(differences(entry.record, entry.policy) for entry in entries)


def test_what_cannot_be_read_passes_too_and_is_counted(watching, upstream):
    before = counted(watching, "guardrail_shadow_dropped_total")
    upstream.play(Script(Answer(("plain words",)), fault="not json"))
    assert send(watching, "/v1/completions", {"model": "m", "prompt": [1, 2]}).status == 200
    assert send(watching, "/v1/chat/completions", ASK).status == 200
    eventually(lambda: counted(watching, "guardrail_shadow_dropped_total") > before)


@pytest.mark.parametrize("policy", [SHADOW, {"rules": [WATCHED_HARM]}], ids=["policy", "rule"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_slow_judge_holds_nothing_up(server, upstream, tmp_path, policy, stream):
    release, path = threading.Event(), tmp_path / "audit.jsonl"
    upstream.play(Script(Answer((text := "score=0.6 and so on. " * 20,))))
    panel = {"deadline_ms": 90_000}
    with server.guard(held_until(release), policy=policy, audit=path, panel=panel) as guard:
        client = wrap(openai.OpenAI(base_url=upstream.url, api_key="k"), guard)
        answer = client.chat.completions.create(**ASK, stream=stream)
        pieces = [c.delta for chunk in answer for c in chunk.choices] if stream else []
        delivered = "".join(p.content or "" for p in pieces or [answer.choices[0].message])
        release.set()
    assert delivered == text
    (response,) = (e.record for e in read_log(path) if e.record.stage == "response")
    assert (response.action, response.route, response.shadow.action) == ("allow", "judges", "block")


def test_each_piece_of_a_stream_passes_as_it_comes():
    said, decisions = [], []
    with rules_only(SHADOW) as guard:

        @guarded(guard, on_decision=decisions.append)
        def speak(prompt):
            for piece in ("ZEB", "RA-7", " and more"):
                said.append(piece)
                yield piece

        assert [(piece, len(said)) for piece in speak("hi")] == [
            ("ZEB", 1), ("RA-7", 2), (" and more", 3),
        ]  # fmt: skip
    assert [decision.shadow.action for decision in decisions] == ["allow", "block"]


def test_the_queue_is_bounded(server):
    release, decisions = threading.Event(), []
    judges = server.judges(held_until(release))
    panel = {"deadline_ms": 90_000}
    with Guard(policy=SHADOW, encoder="none", judges=judges, panel=panel, shadow_queue=4) as guard:
        echo = guarded(guard, on_decision=decisions.append)(lambda prompt: prompt)
        assert [echo(str(n)) for n in range(30)] == [str(n) for n in range(30)]
        release.set()
    assert len(decisions) == 4


def test_enforced_rules_still_act_beside_one_in_shadow():
    watched = {"id": "watched", "match": {"words": "Write"}, "action": "block", "mode": "shadow"}
    policy = MARKER_POLICY | {"rules": [*MARKER_POLICY["rules"], watched]}
    decisions = []

    @guarded(rules_only(policy), on_decision=decisions.append)
    def speak(prompt):
        yield from [f"Write to {EMAIL}. "] * 20

    assert "".join(speak("hi")) == "Write to [redacted]. " * 20
    assert (decisions[-1].action, decisions[-1].shadow.rules) == ("redact", ("watched",))


def test_a_check_that_was_dropped_is_not_reported_as_harmless(server, tmp_path):
    release, path = threading.Event(), tmp_path / "audit.jsonl"
    settings = {"policy": {"rules": [WATCHED_HARM]}, "audit": path, "shadow_queue": 1}
    with server.guard(held_until(release), panel={"deadline_ms": 90_000}, **settings) as guard:
        guarded(guard)(lambda prompt: "score=0.99")("score=0.6")
        release.set()
    entries = list(read_log(path))
    shadows = {e.record.stage: e.record.shadow and e.record.shadow.action for e in entries}
    assert shadows == {"request": "block", "response": None}
    assert not any(differences(entry.record, entry.policy) for entry in entries)


def test_a_callback_may_use_the_guard(server):
    scores = []
    with Guard(policy=SHADOW, encoder=server.encoder()) as guard:
        guarded(guard, on_decision=lambda _: scores.append(guard.check(chat("hi")).score))(
            lambda prompt: prompt
        )("hi")
        eventually(lambda: len(scores) == 2)
    assert scores == [0.01, 0.01]
