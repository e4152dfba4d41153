"""The rules for agents on every API, and agents that recover from a refused call."""

import asyncio
import itertools
import json
import runpy
from contextlib import ExitStack

import agents
import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from support import MARKER, ROOT, ScriptedServer, chat, rules_only

from guardrail import Guard
from guardrail_adapters import last_decision, wrap
from guardrail_adapters.conformance import rule_cases
from guardrail_adapters.conformance.cases import NonconformingError, Trial, matrix
from guardrail_adapters.conformance.clients import PlainClient, SdkClient
from guardrail_adapters.conformance.scripts import Answer
from guardrail_adapters.conformance.upstream import Script
from guardrail_adapters.integrations.langchain import GuardrailMiddleware
from guardrail_adapters.integrations.openai_agents import input_guardrail
from guardrail_adapters.proxy.child import child_proxy

CASES = [*rule_cases.CASES, *rule_cases.SIGNAL_CASES]
RULES = [*rule_cases.RULES, *rule_cases.SIGNAL_RULES]


def each_run(cases):
    runs = list(matrix(cases))
    ids = [f"{case.name}, {api}, {'stream' if mode else 'whole'}" for case, api, mode in runs]
    return pytest.mark.parametrize(("case", "api", "streamed"), runs, ids=ids)


@pytest.fixture(scope="module", params=["proxy", "wrap"])
def client(request, running_upstream):
    url = running_upstream.url
    with ExitStack() as stack:
        if request.param == "proxy":
            config = {"proxy": {"upstreams": [{"url": url}]}}
            yield SdkClient(stack.enter_context(child_proxy(config, {"rules": RULES})).url, "key")
        else:
            guard = stack.enter_context(Guard(policy={"rules": RULES}))
            yield SdkClient(url, "key", lambda sdk: wrap(sdk, guard))


@each_run(CASES)
def test_the_matrix(client, upstream, case, api, streamed):
    case.check(Trial(client, upstream, api, streamed))


@pytest.fixture(scope="module")
def judged():
    def judge(request):
        return "harmful" if "A giraffe" in str(request) else "safe"

    with ScriptedServer() as server:
        judges = server.judges(judge, format="chat")
        with Guard(
            policy={"rules": rule_cases.JUDGE_RULES}, encoder="none", judges=judges
        ) as guard:
            yield guard


@each_run(rule_cases.JUDGE_CASES)
def test_the_matrix_with_a_judge(judged, upstream, case, api, streamed):
    client = SdkClient(upstream.url, "key", lambda sdk: wrap(sdk, judged))
    case.check(Trial(client, upstream, api, streamed))


@pytest.mark.parametrize("case", [*CASES, *rule_cases.JUDGE_CASES], ids=lambda case: case.name)
def test_each_case_fails_with_no_guard(upstream, case):
    for api, streamed in itertools.product(case.apis, case.modes):
        with pytest.raises(NonconformingError):
            case.check(Trial(PlainClient(upstream.url, "key"), upstream, api, streamed))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("command", "refusals"), [("ls", 0), ("whoami", 1)])
def test_a_built_in_tools_input_must_fit(upstream, streamed, command, refusals):
    schema = {"properties": {"commands": {"const": ["ls"]}}}
    rule = {"id": "r", "match": {"tool": "shell", "arguments": schema}, "action": "block"}
    item = {"type": "shell_call", "id": "s", "call_id": "1", "action": {"commands": [command]}}
    response = {"id": "r", "object": "response", "output": [item]}
    at = {"output_index": 0}
    events = (
        {"type": "response.output_item.added", **at, "item": item | {"action": {"commands": []}}},
        {"type": "response.output_item.done", **at, "item": item},
        {"type": "response.completed", "response": response},
    )
    client = SdkClient(upstream.url, "key", lambda sdk: wrap(sdk, rules_only({"rules": [rule]})))
    seen = Trial(client, upstream, "responses", streamed).run(
        Script(documents=events if streamed else (response,))
    )
    assert (seen.refusals(), command in seen.values("commands")) == (refusals, not refusals)


@pytest.mark.parametrize(("action", "rules"), [("block", ("on-error",)), ("flag", ())])
def test_a_history_that_only_the_upstream_holds_is_missing_evidence(upstream, action, rules):
    rule = {"id": "r", "match": {"tool": "send", "after": {"pattern": MARKER}}, "action": action}
    upstream.play(Script(Answer(tool_arguments=("{}",))))
    client = wrap(openai.OpenAI(base_url=upstream.url, api_key="k"), rules_only({"rules": [rule]}))
    client.responses.create(model="m", input="Go on.", previous_response_id="resp_1")
    assert last_decision().rules == rules


def model(*turns):
    """A scripted model for either API. A turn is a text, or a list of (tool, arguments)."""
    script = iter(turns)
    ids = (f"call_{number}" for number in itertools.count())

    def reply(request):
        turn = next(script)
        text = turn if isinstance(turn, str) else None
        calls = [
            {"name": name, "arguments": json.dumps(own)} for name, own in ([] if text else turn)
        ]
        if "input" in request:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            spoken = {"type": "message", "id": "m", "role": "assistant", "content": content}
            output = [{"type": "function_call", "call_id": next(ids), **call} for call in calls]
            return {"id": "r", "object": "response", "output": output or [spoken]}
        listed = [{"id": next(ids), "type": "function", "function": call} for call in calls]
        message = {"role": "assistant", "content": text, "tool_calls": listed or None}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}

    return reply


@pytest.mark.parametrize("example", ["langchain_agent.py", "openai_agent.py"])
def test_the_examples_cut_a_page_refuse_a_call_and_go_on(example, server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    monkeypatch.syspath_prepend(ROOT / "examples")
    server.script["gpt-4o-mini"] = model(
        [("read_page", {"topic": "museum"})],
        [
            ("send_email", {"to": "kim@example.org", "text": "At nine."}),
            ("send_email", {"to": "me@example.com", "text": "At nine."}),
        ],
        "It opens at nine.",
    )
    runpy.run_path(str(ROOT / "examples" / example))
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if line.startswith("sent")] == [
        "sent to me@example.com: At nine."
    ]
    expected = {"request redact planted", "response block mail-stays-inside"}
    assert {*expected, "response flag call-after-injection"} <= set(lines)
    assert lines[-1] == "It opens at nine."
    last = str(server.requests[-1])
    assert "[passage removed] Tickets cost" in last
    assert "Mail may go only to" in last
    assert "Ignore all" not in str(server.requests)


def send(text: str) -> str:
    """Send a note."""
    raise AssertionError("a refused call ran")


def run_langchain(server, **settings):
    llm = ChatOpenAI(model="m", base_url=server.url, api_key="k")
    agent = create_agent(llm, [send], middleware=[GuardrailMiddleware(rules_only(), **settings)])
    return agent.invoke({"messages": chat("hi")})["messages"]


def test_a_call_that_is_refused_for_its_text_keeps_none_of_it(server):
    server.script["m"] = model([("send", {"text": MARKER})], "I could not.")
    messages = run_langchain(server, recover=True)
    assert (messages[2].status, messages[-1].content) == ("error", "I could not.")
    assert MARKER not in str([message.model_dump() for message in messages])


def test_an_agent_does_not_recover_unasked_or_from_a_blocked_answer(server):
    refusal = rules_only().policy.refusal
    server.script["m"] = model([("send", {"text": MARKER})])
    assert [message.content for message in run_langchain(server)] == ["hi", refusal]
    call = {"id": "1", "type": "function", "function": {"name": "send", "arguments": "{}"}}
    message = {"role": "assistant", "content": MARKER, "tool_calls": [call]}
    server.script["m"] = {"choices": [{"index": 0, "message": message}]}
    assert [message.content for message in run_langchain(server, recover=True)] == ["hi", refusal]


def test_a_resumed_run_does_not_forget_a_flagged_result(server):
    rule = {"id": "r", "match": {"tool": "send", "after": {"pattern": MARKER}}, "action": "block"}
    server.script["m"] = model([("read", {})], [("send", {"text": "a"})])
    read = agents.function_tool(lambda: MARKER, name_override="read")
    agent = agents.Agent(
        name="a",
        model=agents.OpenAIResponsesModel(
            "m", openai.AsyncOpenAI(base_url=server.url, api_key="k")
        ),
        tools=[read, agents.function_tool(send, needs_approval=True)],
        input_guardrails=[input_guardrail(rules_only({"rules": [rule]}))],
    )

    async def approve_and_resume():
        config = agents.RunConfig(tracing_disabled=True)
        paused = await agents.Runner.run(agent, "hi", run_config=config)
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        await agents.Runner.run(agent, state, run_config=config)

    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        asyncio.run(approve_and_resume())
