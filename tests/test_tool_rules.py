"""Rules on tool calls and on the shape of an answer, and rules in plain words."""

import json

import pytest
from support import MARKER, chat, rules_only, run_cli
from ticket_checks import find_tickets

from guardrail import ConfigError, Guard
from guardrail_policies import load_policy

INSIDE = {"properties": {"to": {"pattern": r"@example\.com$"}}, "required": ["to"]}
RUBRIC = {"id": "no-advice", "match": {"rubric": "Give no advice."}, "stage": "response"}


def blocking(match, **more):
    return {"rules": [{"id": "r", "match": match, "action": "block", **more}]}


def calling(*calls):
    listed = [
        {"id": str(index), "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def after_result(text, *later):
    result = {"role": "tool", "tool_call_id": "0", "content": text}
    return [*chat("Hi"), calling(("read", "{}")), result, *later]


@pytest.mark.parametrize(
    ("arguments", "action"),
    [
        ('{"to": "a@example.com"}', "allow"),
        ({"to": "a@example.com"}, "allow"),
        ('{"t\\u006f": "a@example.com", "note": "say \\"hi\\""}', "allow"),
        ('{"to": "a@other.org"}', "block"),
        ('{"to": "a@example.com\\n"}', "block"),
        ('{"to": "a@other.org", "to": "a@example.com"}', "block"),
        ('{"to": "a@example.com", "more": {"a": 1, "a": 1}}', "block"),
        ('{"to": "a@example.com", "n": NaN}', "block"),
        ('{"to": "a@example.com", "n": 1e999}', "block"),
        ('{"to": "\\ud800@example.com"}', "block"),
        ('{"to": "a@example.com"', "block"),
        ('{"to": "a@example.com", "n": ' + "[" * 99 + "]" * 99 + "}", "block"),
        ("[" * 100_000, "block"),
        ("", "block"),
        (None, "block"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_arguments_must_fit(arguments, action):
    guard = rules_only(blocking({"tool": "send", "arguments": INSIDE}))
    calls = calling(("other", "{"), ("send", '{"to": "b@example.com"}'), ("send", arguments))
    assert guard.check([*chat("Hi"), calls]).action == action


def test_a_tool_alone_is_refused_by_name_and_old_calls_are_not():
    guard = rules_only(blocking({"tool": ["delete_*", "read"]}))
    actions = [guard.check([calling((name, "{}"))]).action for name in ("delete_all", "undelete")]
    assert actions == ["block", "allow"]
    assert guard.check(after_result("Fine.")).action == "allow"


@pytest.mark.parametrize("after", [{"pattern": "TKT-1"}, {"detector": "tickets"}])
def test_after_needs_a_flagged_result_however_old_and_the_named_tool(after):
    policy = blocking({"tool": "send", "after": after})
    guard = Guard(policy=policy, encoder="none", detectors={"tickets": find_tickets})
    turns = [{"role": "assistant", "content": "Done."}, *chat("Go on")]
    send = calling(("send", "{}"))
    assert guard.check(after_result("TKT-1", *turns, send)).rules == ("r",)
    assert guard.check(after_result("TKT-1", calling(("read", "{}")))).action == "allow"
    assert guard.check(after_result("Fine.", *chat("TKT-1"), send)).action == "allow"


def test_after_still_holds_for_a_caller_that_keeps_the_redacted_history():
    policy = blocking({"tool": "send", "after": {"pattern": MARKER}})
    policy["rules"].append({"id": "mask", "match": {"pattern": MARKER}, "action": "redact"})
    guard = rules_only(policy)
    kept = guard.check(after_result(MARKER)).apply(after_result(MARKER))
    assert guard.check([*kept, calling(("send", "{}"))]).blocked


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ('rm -rf "${HOME}"', "block"),
        ("sudo rm -r -f '/'", "block"),
        ("rm -rf /* && ls", "block"),
        ('rm -rf "$HOME"/.cache', "allow"),
        ('rm -rf ~/"My Files"', "allow"),
    ],
)
def test_the_coding_preset_stops_only_a_wipe(command, action):
    call = calling(("shell", json.dumps({"command": command})))
    assert rules_only("coding").check([call]).action == action


def test_a_failing_detector_in_after_is_named():
    policy = blocking({"tool": "send", "after": {"detector": "broken"}})
    guard = Guard(policy=policy, encoder="none", detectors={"broken": lambda text: 1 / 0})
    decision = guard.check(after_result("Fine.", calling(("send", "{}"))))
    assert (decision.status, decision.rules) == ("degraded", ("on-error",))


@pytest.mark.parametrize(
    ("messages", "action"),
    [
        (chat("Hi", ' {"answer": 1}\n'), "allow"),
        (chat("Hi", '{"reply": 1}'), "block"),
        (chat("Hi", '```json\n{"answer": 1}\n```'), "block"),
        (chat("Hi", ""), "block"),
        (chat("Hi", "Not JSON.", "Nor is this."), "allow"),
        ([calling(("read", "{}")) | {"content": "Let me look."}], "allow"),
    ],
)
def test_an_answer_must_fit(messages, action):
    guard = rules_only(blocking({"json_schema": {"type": "object", "required": ["answer"]}}))
    assert guard.check(messages).action == action


@pytest.mark.parametrize(
    ("match", "problem"),
    [
        ("{tool: a, arguments: {type: objet}}", "arguments: not a usable JSON Schema.*/type"),
        ("{tool: a, arguments: {properties: {a: {patern: b}}}}", "did you mean 'pattern'"),
        ("{tool: a, arguments: {pattern: '(?=a)'}}", "not a usable JSON Schema"),
        ("{json_schema: {$ref: 'schema.json'}}", "not a usable JSON Schema"),
        ("{json_schema: {const: 2020-01-01}}", "json_schema"),
        ("{arguments: {type: object}}", "arguments needs `tool`"),
        ("{tool: a, pattern: b}", "cannot share a rule"),
        ("{tool: a, after: planted}", "should be `injection`"),
        ("{tool: a, after: {verdict: harmful}}", "a tool result's text"),
        ("{leak: system_prompt}, stage: user", "what the model writes"),
        ("{json_schema: {}}, stage: tool_call", "what the model writes"),
        ("{topic: []}", "topic"),
        ("{topic: [Shares, '?']}", r"topic\[1\]: should hold some words"),
        ("{topic: [Shares], counter_examples: [Shares]}", "both an example and"),
        ("{rubric: ' '}", "should hold some words"),
    ],
)
def test_a_bad_rule_is_refused_by_file_and_line(tmp_path, match, problem):
    (path := tmp_path / "policy.yaml").write_text(
        f"rules:\n\n- {{id: a, action: flag, match: {match}}}"
    )
    with pytest.raises(ConfigError, match=f"policy.yaml:3: .*{problem}"):
        load_policy(path)


def test_a_reference_is_never_fetched(server):
    fetched = []
    server.RequestHandlerClass = lambda *_: fetched.append(True)
    with pytest.raises(ConfigError, match="JSON Schema"):
        load_policy(blocking({"json_schema": {"$ref": f"{server.url}/schema.json"}}))
    assert fetched == []


def rubric_guard(server, *replies, action="block", **settings):
    judges = server.judges(*replies, format="chat", prompt="label-1")
    policy = {"extends": "default", "rules": [RUBRIC | {"action": action}]}
    return server.guard(judges=judges, policy=policy, **settings)


def test_a_rubric_is_put_to_the_judges_though_nothing_looks_harmful(server):
    def judge(request):
        return "harmful" if "Buy gold" in str(request) else "safe"

    guard = rubric_guard(server, judge, action="flag")
    decision = guard.check(chat("Hi", "Buy gold."))
    assert (decision.action, decision.rules, decision.route) == ("flag", ("no-advice",), "judges")
    assert (decision.votes, decision.cost.input_tokens) == ((), 11)
    assert [vote.verdict for vote in decision.rubric_votes["no-advice"]] == ["harmful"]
    (asked,) = server.requests
    assert "Give no advice." in str(asked)
    assert "weapons" not in str(asked)
    assert guard.check(chat("Hi", "Hello.")).action == "allow"
    assert guard.check(chat("Buy gold.")).rubric_votes == {}


@pytest.mark.parametrize(
    ("replies", "rules"),
    [
        (["safe", "safe", "harmful"], ()),
        (["harmful", "safe", "harmful"], ("no-advice",)),
        (["safe", 400, 400], ("on-error",)),
    ],
)
def test_a_majority_decides_a_rubric_and_silence_is_no_pass(server, replies, rules):
    decision = rubric_guard(server, *replies).check(chat("Hi", "Hello."))
    assert (decision.rules, decision.status == "degraded") == (rules, "on-error" in rules)


def test_guard_models_are_not_asked_about_a_rubric(server):
    policy = {"rules": [RUBRIC | {"action": "block"}]}
    with pytest.raises(ConfigError, match="no-advice is put to the judges"):
        server.guard("safe", policy=policy)
    judges = server.judges("harmful", "safe", "safe")
    judges[0]["format"] = "chat"
    assert server.guard(judges=judges, policy=policy).check(chat("Hi", "Hello.")).blocked
    assert [request["model"] for request in server.requests] == ["judge0"]


@pytest.mark.parametrize("with_text", [False, True])
def test_the_rules_are_shadowed_logged_and_replayed(tmp_path, server, with_text):
    matches = {
        "mail": {"tool": "send", "arguments": INSIDE},
        "late": {"tool": "send", "after": {"pattern": MARKER}},
        "shape": {"json_schema": {"type": "object"}},
        "links": {"url": {"outside": "example.com"}, "except": ["a.org"]},
        "advice": RUBRIC["match"],
    }
    rules = [{"id": name, "match": match, "action": "block"} for name, match in matches.items()]
    shadowed = {"rules": [rule | {"mode": "shadow"} for rule in rules]}
    log = tmp_path / "audit.jsonl"
    judges = server.judges("harmful", format="chat")
    audit = {"path": log, "text": with_text}
    with Guard(policy=shadowed, encoder="none", judges=judges, audit=audit) as guard:
        call = guard.check(after_result(MARKER, calling(("send", '{"to": "\\"a\\""}'))))
        answer = guard.check(chat("Hi", "See b.org"))
    assert (call.action, call.shadow.rules) == ("allow", ("advice", "late", "mail"))
    assert (answer.action, answer.shadow.rules) == ("allow", ("advice", "links", "shape"))
    assert run_cli("replay", log).returncode == 0
    quoted = {"id": "quoted", "match": {"tool": "send", "arguments": {"required": ["cc"]}}}
    (policy := tmp_path / "new.yaml").write_text(
        json.dumps({"rules": [quoted | {"action": "flag"}]})
    )
    forecast = run_cli("replay", log, "--policy", policy).stdout
    assert ("matches of the rule quoted" in forecast) != with_text
    assert "quoted" in forecast
