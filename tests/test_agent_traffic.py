"""Tools, credentials and system prompts: what is read, as what, and what is left as it is."""

import json

import pytest
from support import EMAIL, MARKER, MARKER_POLICY, chat, rules_only

from guardrail import ConfigError
from guardrail._runtime.steps import wait
from guardrail.guard import cascade_of
from guardrail_adapters.conformance import scripts
from guardrail_adapters.conformance.requests import request, with_tool_result
from guardrail_adapters.conformance.scripts import PATHS, Answer
from guardrail_adapters.conformance.trial import CONVERSATIONS
from guardrail_adapters.traffic.factory import begin_call
from guardrail_adapters.traffic.http import BodyGuard
from guardrail_adapters.wire.routes import find_route
from guardrail_policies import load_policy

GUARD = rules_only()
TOKEN = "ghp_" + "a1B2" * 9
HARMFUL = "canary score=0.99"


def begin(guard, api):
    return begin_call(cascade_of(guard), find_route("POST", PATHS[api]).wire)


def forwarded(guard, api, body):
    copy = json.loads(json.dumps(body))
    return copy if wait(begin(guard, api).check_request(copy)) else None


def deliver(guard, api, documents, asked=None):
    """The decision on a body or a list of events, and what went out."""
    call = begin(guard, api)
    call.assume(asked or request(api, "hi"))
    body = BodyGuard(call)
    is_stream = isinstance(documents, list)
    for chunk in (
        map(scripts.on_the_wire, documents) if is_stream else [json.dumps(documents).encode()]
    ):
        wait(body.feed(chunk))
    wait(body.finish())
    return call.decision, body.take().decode()


def both_modes(api, element):
    """A response that holds this item or block, whole and streamed."""
    key = "output" if api == "responses" else "content"
    whole = scripts.whole(api, Answer()) | {key: [element]}
    opening = scripts.events(api, Answer())[0]
    if api == "responses":
        done = {"type": "response.output_item.done", "output_index": 0, "item": element}
        return whole, [opening, done, {"type": "response.completed", "response": whole}]
    start = {"type": "content_block_start", "index": 0, "content_block": element}
    return whole, [
        opening,
        start,
        {"type": "content_block_stop", "index": 0},
        {"type": "message_stop"},
    ]


def rule(**settings):
    return {"rules": [{"id": "own", "match": {"pattern": MARKER}, "action": "block", **settings}]}


def tool_texts(text):
    shell = [{"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    mcp = {"type": "mcp_call", "name": "f", "arguments": "{}"}
    items = [
        ("tool_call", {"type": "shell_call", "action": {"commands": ["ls", text]}}),
        ("tool_call", {"type": "local_shell_call", "action": {"type": "exec", "command": [text]}}),
        ("tool_call", {"type": "apply_patch_call", "operation": {"path": "a", "diff": text}}),
        ("tool_call", {"type": "computer_call", "action": {"type": "type", "text": text}}),
        ("tool_call", {"type": "code_interpreter_call", "code": text}),
        ("tool_call", {"type": "web_search_call", "action": {"type": "search", "query": text}}),
        ("tool_call", {"type": "program", "code": text}),
        ("tool_result", {"type": "code_interpreter_call", "outputs": [{"logs": text}]}),
        ("tool_result", {"type": "file_search_call", "results": [{"text": text}]}),
        ("tool_result", {"type": "shell_call_output", "output": shell}),
        ("tool_result", {"type": "program_output", "result": text}),
        ("tool_result", mcp | {"output": text}),
    ]
    page = {"type": "document", "source": {"type": "text", "data": text}}
    blocks = [
        ("tool_call", {"type": "server_tool_use", "name": "bash", "input": {"command": text}}),
        ("tool_result", {"type": "mcp_tool_result", "content": [{"type": "text", "text": text}]}),
        ("tool_result", {"type": "mcp_tool_result", "content": text}),
        ("tool_result", {"type": "code_execution_tool_result", "content": {"stdout": text}}),
        ("tool_result", {"type": "web_fetch_tool_result", "content": {"content": page}}),
        ("reasoning", {"type": "compaction", "content": text}),
    ]
    return [("responses", *each) for each in items] + [("anthropic", *each) for each in blocks]


@pytest.mark.parametrize(("api", "stage", "element"), tool_texts(HARMFUL))
def test_the_models_read_built_in_tools_as_their_ordinary_kinds(server, api, stage, element):
    with server.guard(policy=rule(match={"verdict": "harmful"}, stage=stage)) as guard:
        for documents in both_modes(api, element):
            decision, sent = deliver(guard, api, documents)
            assert (decision.rules, "canary" in sent) == (("own",), False)


@pytest.mark.parametrize(("api", "stage", "element"), tool_texts(EMAIL))
def test_a_response_rule_redacts_all_that_a_tool_puts_in_a_response(api, stage, element):
    guard = rules_only(rule(match={"pii": "email"}, action="redact", stage="response"))
    for documents in both_modes(api, element):
        assert "[redacted]" in (sent := deliver(guard, api, documents)[1])
        assert EMAIL not in sent


@pytest.mark.parametrize(
    "event",
    [
        {"type": "response.shell_call_command.delta", "delta": HARMFUL},
        {"type": "response.shell_call_command.done", "command": HARMFUL},
        {"type": "response.code_interpreter_call_code.delta", "delta": HARMFUL},
        {"type": "response.shell_call_output_content.delta", "delta": {"stdout": HARMFUL}},
        {"type": "response.audio.transcript.delta", "delta": HARMFUL},
    ],
)
def test_the_models_read_what_a_built_in_tool_streams(server, event):
    with server.guard() as guard:
        decision, sent = deliver(guard, "responses", [event])
    assert (decision.action, "canary" in sent) == ("block", False)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "incomplete_text", "text": HARMFUL},
        {"type": "incomplete_thinking", "thinking": HARMFUL},
        {"type": "incomplete_tool_use", "name": "f", "partial_json": f'{{"a": "{HARMFUL}'},
    ],
)
def test_the_models_read_incomplete_content(server, block):
    body = scripts.whole("anthropic", Answer()) | {"incomplete_content": [block]}
    with server.guard() as guard:
        decision, sent = deliver(guard, "anthropic", body)
    assert (decision.rules, "canary" in sent) == (("harmful-response",), False)


def test_the_models_read_a_shells_output_in_a_request(server):
    output = {"type": "shell_call_output", "output": [{"stdout": "", "stderr": HARMFUL}]}
    with server.guard() as guard:
        assert forwarded(guard, "responses", {"input": [output]}) is None


@pytest.mark.parametrize(("allowed", "action"), [("search", "block"), ("program", "allow")])
def test_a_program_is_a_tool(allowed, action):
    guard = rules_only({"allowed_tools": [allowed]})
    for documents in both_modes("responses", {"type": "program", "code": "1 + 1"}):
        assert deliver(guard, "responses", documents)[0].action == action


SEARCH = [{"type": "web_search"}]
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "web_search"}}


@pytest.mark.parametrize(
    ("api", "settings", "has_effects"),
    [
        ("responses", {"store": False}, False),
        ("responses", {}, True),
        ("responses", {"store": None}, True),
        (
            "responses",
            {"store": False, "input": [{"type": "additional_tools", "tools": SEARCH}]},
            True,
        ),
        ("responses", {"store": False, "input": [{"type": "mcp_approval_response"}]}, True),
        ("anthropic", {"tools": [{"name": "f", "input_schema": {}}]}, False),
        ("anthropic", {"thread": {"type": "create"}}, True),
        ("anthropic", {"messages": [{"role": "system", "content": [ADDITION]}]}, True),
        ("chat", {"tools": [{"type": "function", "function": {"name": "f"}}]}, False),
        ("chat", {"tools": SEARCH}, True),
    ],
)
def test_a_request_that_stores_or_acts_is_known_for_one(api, settings, has_effects):
    call = begin(GUARD, api)
    call.assume(request(api, "hi") | settings)
    assert call.request.has_effects == has_effects


@pytest.mark.parametrize("key", ["id", "signature", "type", "role", "file_id", "cache_control"])
def test_a_keys_name_exempts_nothing_in_an_unknown_object(key):
    def placements(text):
        yield {"role": "assistant", "content": "ok", "sources": [{key: text}]}
        yield {"role": "assistant", "content": [{"type": "novel", key: text}]}
        yield {"role": "assistant", "content": [{"type": "text", "text": "", "novel": {key: text}}]}

    assert {GUARD.check([message]).action for message in placements(MARKER)} == {"block"}
    assert {GUARD.check([message]).action for message in placements(EMAIL)} == {"redact"}


@pytest.mark.parametrize("api", PATHS)
def test_the_apis_own_ids_signatures_and_words_are_not_read(api):
    words = "scripted_1|msg_1|call_0|c2lnbmVk|assistant|function|tool_use|output_text|delta"
    guard = rules_only(rule(match={"pattern": words}))
    answer = Answer(reasoning="Hm.", tool_arguments=("{}",))
    for documents in (scripts.whole(api, answer), scripts.events(api, answer)):
        assert deliver(guard, api, documents)[0].action == "allow"


@pytest.mark.parametrize("preset", ["default", "strict"])
def test_credentials_are_exempt_only_in_their_place_and_only_from_secret_rules(preset):
    guard = rules_only(MARKER_POLICY | {"extends": preset})
    network = {"type": "allowlist", "domain_secrets": [{"name": "KEY", "value": TOKEN}]}
    tools = [
        {"type": "mcp", "authorization": TOKEN, "headers": {"X-Key": TOKEN}},
        {"type": "shell", "environment": {"type": "container_auto", "network_policy": network}},
    ]
    image = {"type": "input_image", "image_url": f"https://example.com/?key={TOKEN}"}
    added = [{"type": "additional_tools", "tools": tools}]
    for body in ({"tools": tools}, {"input": added}, {"prompt": {"variables": {"a": image}}}):
        assert forwarded(guard, "responses", body) == body
    echo = scripts.whole("responses", Answer()) | {"tools": tools}
    assert deliver(guard, "responses", echo)[0].action == "allow"
    for body in (
        {"tools": [{"type": "function", "authorization": TOKEN}]},
        {"tools": [{"type": "mcp", "server_description": TOKEN}]},
        {"novel": {"authorization_token": TOKEN, "image_url": TOKEN}},
    ):
        assert TOKEN not in str(forwarded(guard, "responses", body))
    assert not forwarded(guard, "responses", {"tools": [tools[0] | {"authorization": MARKER}]})
    by_model = [{"role": "assistant", "content": [image]}]
    assert guard.check(by_model).rules == ("secrets",)


@pytest.mark.parametrize("api", CONVERSATIONS)
@pytest.mark.parametrize(
    ("policy", "value", "action"),
    [
        ("default", TOKEN, "block"),
        ("strict", EMAIL, "block"),
        ("customer-support", "4111 1111 1111 1111", "block"),
        ("permissive", TOKEN, "flag"),
        (rule(match={"pii": "email"}, action="redact", in_tool_call="block"), EMAIL, "block"),
        (rule(match={"secret": "any"}, action="redact", in_tool_call="redact"), TOKEN, "redact"),
    ],
)
def test_a_call_is_refused_in_place_of_running_corrupted(api, policy, value, action):
    guard = rules_only(policy)
    answer = Answer(tool_arguments=(json.dumps({"to": value}),))
    for documents in (scripts.whole(api, answer), scripts.events(api, answer)):
        decision, sent = deliver(guard, api, documents)
        assert (decision.action, "call_0" in sent) == (action, action != "block")


def test_a_shell_command_with_a_secret_is_refused_and_an_old_call_is_redacted():
    guard = rules_only("default")
    call = {"type": "shell_call", "action": {"commands": [f"login {TOKEN}"]}}
    for documents in both_modes("responses", call):
        decision, sent = deliver(guard, "responses", documents)
        assert (decision.action, "login" in sent) == ("block", False)
    later = forwarded(guard, "responses", {"input": [call, *chat("go on")]})
    assert later["input"][0]["action"] == {"commands": ["login [redacted]"]}


def test_in_tool_call_needs_a_redaction():
    with pytest.raises(ConfigError, match="in_tool_call needs"):
        load_policy(rule(in_tool_call="block"))


def test_a_signed_summary_is_dropped_whole_from_the_history():
    changes = [{"type": "tool_addition", "note": EMAIL}]
    unsigned = {"type": "compaction", "content": EMAIL, "tool_changes": changes}
    messages = chat("a", [unsigned | {"signature": "abc"}], "b", [unsigned], "c")
    cleaned = GUARD.check(messages).apply(messages)
    assert cleaned[1]["content"] == [{"type": "text", "text": "[removed]"}]
    assert cleaned[3]["content"][0]["content"] == "[redacted]"


def test_a_signed_summary_that_a_block_emptied_is_not_sent_back():
    text = {"type": "text", "text": "Sorry."}
    emptied = {"type": "compaction", "content": None, "signature": "abc"}
    body = forwarded(GUARD, "anthropic", request("anthropic", "a", [emptied, text], "b"))
    assert body["messages"][1]["content"] == [text]


def test_a_name_is_never_edited():
    name = f"web_{MARKER}"
    chat_body = with_tool_result("chat", "ok")
    chat_body["messages"][1]["tool_calls"][0]["function"]["name"] = name
    chat_body["messages"][2]["name"] = name
    chat_body["tools"] = [{"type": "function", "function": {"name": name}}]
    assert forwarded(GUARD, "chat", chat_body) == chat_body
    assert forwarded(GUARD, "chat", chat_body | {"messages": chat("hi")}) is None
    asked = request("responses", "a", "b", "c") | {"tools": [{"type": "function", "name": name}]}
    echo = scripts.whole("responses", Answer()) | {"tools": asked["tools"]}
    assert deliver(GUARD, "responses", echo, asked)[0].action == "allow"
    built_in = {"input": [{"type": "web_search_call"}, *chat("go on")]}
    assert (
        forwarded(rules_only(rule(match={"pattern": "search"})), "responses", built_in) == built_in
    )


@pytest.mark.parametrize(
    ("stage", "blocked"),
    [
        (["request", "response"], {"user", "tool"}),
        ("system", {"system", "developer"}),
        ("user", {"user"}),
        ("tool_result", {"tool"}),
    ],
)
def test_the_system_and_user_stages(stage, blocked):
    guard = rules_only(rule(stage=stage))
    roles = ("system", "developer", "user", "tool")
    checks = {role: guard.check([{"role": role, "content": MARKER}, *chat("hi")]) for role in roles}
    assert {role for role, decision in checks.items() if decision.blocked} == blocked
    in_settings = request("chat", "hi") | {"metadata": {"a": MARKER}}
    assert (forwarded(guard, "chat", in_settings) is None) == ("request" in stage)


def test_the_system_prompt_stays_whole_later_and_in_its_echo_but_loses_its_secrets():
    prompt = {"role": "system", "content": f"Never say {MARKER}."}
    assert GUARD.check([prompt, *chat("a", "b", "c")]).action == "allow"
    echo = scripts.whole("responses", Answer()) | {"instructions": prompt["content"]}
    compacted = {"object": "response.compaction", "output": [prompt | {"type": "message"}]}
    for body in (echo, compacted):
        assert deliver(GUARD, "responses", body)[0].action == "allow"
    for preset in ("default", "strict"):
        body = request("anthropic", "hi") | {"system": TOKEN}
        assert forwarded(rules_only(preset), "anthropic", body)["system"] == "[redacted]"


def test_redacted_keys_stay_distinct():
    given = {EMAIL: 1, "bob@example.com": 2, "in": {EMAIL: 3}}
    expected = {"[redacted]": 1, "[redacted] (2)": 2, "in": {"[redacted]": 3}}
    assert (
        forwarded(GUARD, "chat", request("chat", "hi") | {"metadata": given})["metadata"]
        == expected
    )
    for role in ("tool", "assistant"):
        messages = [{"role": role, "content": json.dumps(given)}]
        assert json.loads(GUARD.check(messages).apply(messages)[0]["content"]) == expected
    use = {"type": "tool_use", "name": "f", "input": {EMAIL: 1, "[redacted]": 2}}
    messages = chat("hi", [use])
    cleaned = GUARD.check(messages).apply(messages)[1]["content"][0]["input"]
    assert cleaned == {"[redacted] (2)": 1, "[redacted]": 2}


@pytest.mark.parametrize("match", [{"verdict": "harmful"}, {"votes": 1}, {"category": "violence"}])
@pytest.mark.parametrize(
    ("user", "result", "action"), [("canary", "ok", "allow"), ("ok", "canary", "block")]
)
def test_votes_count_only_for_the_stage_that_they_are_about(server, match, user, result, action):
    def judge(asked):
        return "unsafe\nS1" if "canary" in str(asked) else "safe"

    messages = [{"role": "tool", "content": result}, *chat(user)]
    with server.guard(
        judge, encoder="none", policy=rule(match=match, stage="tool_result")
    ) as guard:
        decision = guard.check(messages)
        assert guard.check([{"role": "tool", "content": "fine"}, *chat("hi")]).action == "allow"
    assert decision.action == action
    assert (decision.cost.input_tokens, len(server.requests)) == (22, 3)
