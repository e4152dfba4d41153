"""Users' own detectors behind the wrappers, the proxy, streams and the commands."""

import json
import shutil

import openai
import pytest
from proxying import ASK, send
from support import ROOT, chat, read_lines, run_cli
from test_agent_traffic import deliver, forwarded
from test_streams import relay, wire
from test_user_detectors import RULE, guard_with, leaking
from ticket_checks import find_tickets

from guardrail import Span
from guardrail_adapters import guarded, last_decision, wrap
from guardrail_adapters.conformance import scripts
from guardrail_adapters.conformance.requests import with_tool_result
from guardrail_adapters.conformance.scripts import PATHS, Answer
from guardrail_adapters.conformance.trial import CONVERSATIONS
from guardrail_adapters.conformance.upstream import Script
from guardrail_adapters.proxy.child import child_proxy

FILLER = "Some more words follow here. " * 30
STAFF = {"role": "staff"}


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("fragment", [1, 50])
def test_a_stream_is_redacted_while_it_flows(api, fragment):
    answer = Answer((f"{FILLER}See TKT-42. {FILLER * 2}",), fragment=fragment)
    early, whole, decision = relay(guard_with(find_tickets), api, [wire(api, answer)])
    assert "See [redacted]." in early.text()
    assert "TKT" not in whole.everything()
    assert decision.rules == ("tickets",)


def test_a_stream_looks_as_far_ahead_as_the_detector_asks():
    secret = f"BEGIN {FILLER} END"

    def find(text):
        start = text.value.find(secret)
        return [Span(start, start + len(secret))] if start >= 0 else []

    stream = [wire("chat", Answer((f"{FILLER}{secret} {FILLER * 3}",), fragment=40))]
    _, whole, _ = relay(guard_with({"use": find, "lookahead": len(secret)}), "chat", stream)
    assert "BEGIN" not in whole.text()
    _, whole, _ = relay(guard_with({"use": find, "lookahead": 0}), "chat", stream)
    assert "BEGIN" in whole.text()


def test_a_failure_in_a_stream_holds_the_rest_and_shows_in_the_decision():
    calls = []

    def fails_once(text):
        calls.append(text)
        return leaking(text) if len(calls) == 1 else find_tickets(text)

    rule = RULE | {"stage": "response"}
    stream = [wire("chat", Answer((f"See TKT-42. {FILLER * 2}",), fragment=40))]
    early, whole, decision = relay(guard_with(fails_once, rule, on_error="flag"), "chat", stream)
    assert (early.text(), decision.status) == ("", "degraded")
    assert whole.text().startswith("See [redacted].")
    _, whole, decision = relay(guard_with(leaking, rule), "chat", stream)
    assert (decision.rules, "TKT" in whole.everything()) == (("on-error",), False)


@pytest.mark.parametrize("api", CONVERSATIONS)
def test_arguments_and_results_know_their_tool(api):
    seen = set()
    guard = guard_with(lambda text: seen.add((text.value, text.stage, text.tool)) or [])
    forwarded(guard, api, with_tool_result(api, "sunny"))
    assert ("sunny", "tool_result", "look") in seen
    answer = Answer(tool_arguments=('{"to": "x"}',))
    for documents in scripts.whole(api, answer), scripts.events(api, answer):
        seen.clear()
        deliver(guard, api, documents)
        assert ('{"to": "x"}', "tool_call", "send") in seen


def test_a_request_is_not_sent_when_its_detector_fails():
    assert forwarded(guard_with(leaking), "chat", ASK) is None


def test_wrappers_ask_for_the_context_at_each_call(upstream):
    upstream.play(Script(Answer(("See TKT-42.",))))
    guard = guard_with(find_tickets)
    contexts = iter([STAFF, None])
    client = openai.OpenAI(base_url=upstream.url, api_key="k")
    client = wrap(client, guard, context=lambda: next(contexts))
    answers = [client.chat.completions.create(**ASK).choices[0].message.content for _ in range(2)]
    assert answers == ["See TKT-42.", "See [redacted]."]
    assert last_decision().rules == ("tickets",)
    assert guarded(guard, context=STAFF)(lambda prompt: "TKT-1")("hi") == "TKT-1"
    assert guarded(guard)(lambda prompt: "TKT-1")("hi") == "[redacted]"


@pytest.fixture
def project(tmp_path):
    """A user's folder, whose detectors are on no import path."""
    shutil.copy(ROOT / "tests/ticket_checks.py", tmp_path / "our_checks.py")
    (tmp_path / "policy.yaml").write_text(json.dumps({"rules": [RULE]}))
    config = {
        "policy": "policy.yaml",
        "encoder": "none",
        "detectors": {"tickets": "our_checks:find_tickets"},
        "audit": {"path": "audit.jsonl", "text": True},
    }
    (tmp_path / "guardrail.yaml").write_text(json.dumps(config))
    return tmp_path


def test_the_proxy_takes_context_from_a_header_and_a_key_overrules_it(
    project, upstream, monkeypatch
):
    monkeypatch.setenv("APP_KEY", "a")
    monkeypatch.setenv("PUBLIC_KEY", "p")
    upstream.play(Script(Answer(("See TKT-42.",))))
    keys = [
        {"name": "app", "key_env": "APP_KEY"},
        {"name": "public", "key_env": "PUBLIC_KEY", "context": {"role": "guest"}},
    ]
    config = json.loads((project / "guardrail.yaml").read_text())
    config |= {
        "detectors": {"tickets": {"use": "our_checks:find_tickets", "folder": str(project)}},
        "audit": str(project / "audit.jsonl"),
        "proxy": {"upstreams": [{"url": upstream.url}], "keys": keys},
    }
    with child_proxy(config, {"rules": [RULE]}) as proxy:

        def ask(key, context, path="/v1/chat/completions", body=ASK):
            headers = {"x-guardrail-context": context} if context else {}
            return send(proxy, path, body, authorization=f"Bearer {key}", **headers)

        assert "TKT-42" in ask("a", json.dumps(STAFF)).text
        assert "x-guardrail-context" not in map(str.lower, upstream.headers_received[-1])
        assert "See [redacted]." in ask("a", None).text
        assert "See [redacted]." in ask("p", json.dumps(STAFF)).text
        assert "must be a JSON object" in ask("a", "staff").json["error"]["message"]
        checked = {"messages": chat("TKT-1"), "context": STAFF}
        assert ask("a", None, "/v1/check", checked).json["action"] == "allow"
        assert ask("p", None, "/v1/check", checked).json["action"] == "redact"
    assert "staff" not in (project / "audit.jsonl").read_text()


def test_the_commands_find_a_detector_beside_the_config(project):
    config = "--config", project / "guardrail.yaml"
    cases = [
        {"name": "guest", "response": "TKT-1", "action": "redact", "delivered": "[redacted]"},
        {"name": "staff", "response": "TKT-1", "context": STAFF, "action": "allow"},
    ]
    (project / "policy.tests.yaml").write_text(json.dumps({"cases": cases}))
    assert "2 of 2 passed" in run_cli("policy", "test", *config).stdout
    checked = run_cli("check", *config, "--response", "TKT-1", "--context", json.dumps(STAFF))
    assert checked.stdout.startswith("ALLOW")
    log = project / "audit.jsonl"
    assert list(read_lines(log)[-1]["scope"]["detectors"]) == ["tickets"]

    # The same detector is not run again, since the context that it had is not recorded.
    (project / "block.yaml").write_text(json.dumps({"rules": [RULE | {"action": "block"}]}))
    blocking = "--policy", project / "block.yaml"
    assert "1 unchanged" in run_cli("replay", log, *blocking, *config).stdout
    newer = {"detectors": {"tickets": "our_checks:Tickets"}}
    (project / "newer.yaml").write_text(json.dumps(newer))
    replayed = run_cli("replay", log, *blocking, "--config", project / "newer.yaml")
    assert "allow -> block by tickets" in replayed.stdout
