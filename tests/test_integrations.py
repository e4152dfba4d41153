import asyncio
import json
from dataclasses import dataclass

import agents
import agents.mcp
import mcp
import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from support import EMAIL, MARKER, MARKER_POLICY, chat, rules_only
from ticket_checks import find_tickets

from guardrail import ConfigError, Guard
from guardrail_adapters import BlockedError, wrap
from guardrail_adapters.conformance.scripts import Answer
from guardrail_adapters.conformance.upstream import Script
from guardrail_adapters.integrations.langchain import GuardrailMiddleware
from guardrail_adapters.integrations.openai_agents import (
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
    tool_output_guardrail,
)

guard = rules_only()
REFUSAL = guard.policy.refusal
agents.set_tracing_disabled(True)


def langchain_agent(upstream, tools=(), **settings):
    model = ChatOpenAI(model="m", base_url=upstream.url, api_key="k")
    middleware = [GuardrailMiddleware(guard, **settings)]
    return create_agent(model, list(tools), system_prompt="Be brief.", middleware=middleware)


@pytest.mark.parametrize(
    ("prompt", "answer", "expected", "sent"),
    [
        ("hi", "Hello", "Hello", ["hi"]),
        (EMAIL, f"Ask {EMAIL}", "Ask [redacted]", ["[redacted]"]),
        ("hi", MARKER, REFUSAL, ["hi"]),
        (MARKER, "Hello", REFUSAL, []),
    ],
)
def test_langchain_middleware(upstream, prompt, answer, expected, sent):
    agent = langchain_agent(upstream)
    for invoke in (agent.invoke, lambda state: asyncio.run(agent.ainvoke(state))):
        upstream.play(Script(Answer((answer,), logprobs=True)))
        reply = invoke({"messages": chat(prompt)})["messages"][-1]
        assert reply.content == expected
        assert "ada" not in str(
            reply.model_dump(exclude={"id", "usage_metadata", "tool_calls"})
        ).replace("metadata", "")
        assert [request["messages"][-1]["content"] for request in upstream.received] == sent


def test_langchain_tool_calls_are_redacted_and_tool_results_are_checked(upstream):
    received = []

    def send(to: str) -> str:
        """Send a note."""
        received.append(to)
        return MARKER

    upstream.play(Script(Answer(tool_arguments=(json.dumps({"to": EMAIL}),))))
    with pytest.raises(BlockedError, match="request was blocked"):
        langchain_agent(upstream, [send], on_block="raise").invoke({"messages": chat("hi")})
    assert (received, len(upstream.received)) == (["[redacted]"], 1)


def run_agent(upstream, prompt, answer, prepare=lambda client: client, **settings):
    upstream.play(Script(Answer((answer,))))
    client = prepare(openai.AsyncOpenAI(base_url=upstream.url, api_key="k"))
    agent = agents.Agent(name="a", model=agents.OpenAIResponsesModel("m", client), **settings)
    return asyncio.run(agents.Runner.run(agent, prompt)).final_output


def test_agents_sdk_guardrails(upstream):
    rails = {
        "input_guardrails": [input_guardrail(guard)],
        "output_guardrails": [output_guardrail(guard)],
    }
    assert run_agent(upstream, "hi", "Hello", **rails) == "Hello"
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        run_agent(upstream, MARKER, "Hello", **rails)
    assert upstream.received == []
    for answer, action in ((MARKER, "block"), (EMAIL, "redact")):
        with pytest.raises(agents.OutputGuardrailTripwireTriggered) as raised:
            run_agent(upstream, "hi", answer, **rails)
        assert raised.value.guardrail_result.output.output_info.action == action


def test_the_agents_output_guardrail_reads_the_request_as_context(upstream, server):
    run_agent(
        upstream, "The question", "The answer", output_guardrails=[output_guardrail(server.guard())]
    )
    assert server.windows == ["The question\n\nThe answer"]


class Sending:
    """An agent whose model calls the tool `send`, and whose run ends with the tool's result."""

    def __init__(self, upstream, to="Ada", result="sent", **tool_settings):
        self.sent = []

        def send(to: str) -> str:
            self.sent.append(to)
            return result

        upstream.play(Script(Answer(tool_arguments=(json.dumps({"to": to}),))))
        closing = {"Connection": "close"}  # each run has an event loop of its own
        client = openai.AsyncOpenAI(base_url=upstream.url, api_key="k", default_headers=closing)
        self.agent = agents.Agent(
            name="a",
            model=agents.OpenAIResponsesModel("m", client),
            tools=[agents.function_tool(send, **tool_settings)],
            tool_use_behavior="stop_on_first_tool",
        )

    def run(self, guard=None, given="hi", context=None):
        config = agents.RunConfig(input_guardrails=[input_guardrail(guard)] if guard else [])
        return asyncio.run(agents.Runner.run(self.agent, given, run_config=config, context=context))


ONLY_SEARCH = rules_only(MARKER_POLICY | {"allowed_tools": ["search"]})


@pytest.mark.parametrize(
    ("own_guard", "to", "rule"),
    [
        (ONLY_SEARCH, "Ada", "allowed-tools"),
        (guard, MARKER, "no-codename"),
        (guard, EMAIL, "mask-email"),
    ],
)
def test_an_agents_tool_is_stopped_before_it_runs_and_only_in_a_guarded_run(
    upstream, own_guard, to, rule
):
    sending = Sending(upstream, to)
    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered) as raised:
        sending.run(own_guard)
    assert (raised.value.output.output_info.rules, sending.sent) == ((rule,), [])
    assert (sending.run().final_output, sending.sent) == ("sent", [to])


def test_an_agents_tool_results_are_checked(upstream):
    assert Sending(upstream).run(guard).final_output == "sent"
    assert Sending(upstream, result=f"by {EMAIL}").run(guard).final_output == "by [redacted]"
    with pytest.raises(agents.ToolOutputGuardrailTripwireTriggered):
        Sending(upstream, result=MARKER).run(guard)


def test_a_streamed_run_and_a_resumed_one_stop_the_tool_too(upstream):
    async def stream(agent):
        async for _ in agents.Runner.run_streamed(agent, "hi").stream_events():
            pass

    streamed = Sending(upstream)
    streamed.agent.input_guardrails = [input_guardrail(ONLY_SEARCH)]
    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        asyncio.run(stream(streamed.agent))
    resumed = Sending(upstream, needs_approval=True)
    paused = resumed.run(ONLY_SEARCH)
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        resumed.run(ONLY_SEARCH, state)
    assert streamed.sent + resumed.sent == []


def test_the_tools_of_an_agent_that_is_handed_to_are_guarded(upstream, server):
    second = Sending(upstream)
    item = {"type": "function_call", "call_id": "c", "name": "transfer_to_a", "arguments": "{}"}
    server.script["first"] = {"id": "r", "object": "response", "output": [item]}
    model = agents.OpenAIResponsesModel(
        "first", openai.AsyncOpenAI(base_url=server.url, api_key="k")
    )
    rails = [input_guardrail(ONLY_SEARCH)]
    first = agents.Agent(
        name="b", model=model, handoffs=[agents.handoff(second.agent)], input_guardrails=rails
    )
    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        asyncio.run(agents.Runner.run(first, "hi"))
    assert second.sent == []


class Mailer(agents.mcp.MCPServer):
    name = "mailer"
    calls = 0
    connect = cleanup = list_prompts = get_prompt = None

    async def list_tools(self, *_):
        return [mcp.Tool(name="send", inputSchema={"type": "object"})]

    async def call_tool(self, *_, **__):
        self.calls += 1


def test_the_tools_of_an_mcp_server_are_guarded(upstream):
    sending, mailer = Sending(upstream), Mailer()
    sending.agent.tools = []
    sending.agent.mcp_servers = [mailer]
    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        sending.run(ONLY_SEARCH)
    assert mailer.calls == 0


def test_tool_guardrails_work_without_an_input_guardrail(upstream):
    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        Sending(upstream, tool_input_guardrails=[tool_input_guardrail(ONLY_SEARCH)]).run()
    rails = [tool_output_guardrail(guard)]
    assert (
        Sending(upstream, result=EMAIL, tool_output_guardrails=rails).run().final_output
        == "[redacted]"
    )


def test_a_forbidden_tool_that_the_sdk_cannot_stop_is_refused_at_the_start(upstream):
    sending = Sending(upstream)
    sending.agent.tools = [agents.ShellTool(executor=str)]
    with pytest.raises(ConfigError, match="shell is not in allowed_tools"):
        sending.run(ONLY_SEARCH)
    assert upstream.received == []


def test_shadow_mode_stops_no_tool(upstream):
    watching = rules_only(MARKER_POLICY | {"allowed_tools": ["search"], "mode": "shadow"})
    assert Sending(upstream, result=MARKER).run(watching).final_output == MARKER


def test_an_agent_with_a_wrapped_client_redacts(upstream):
    assert run_agent(upstream, "hi", EMAIL, lambda client: wrap(client, guard)) == "[redacted]"


@dataclass
class User:
    role: str


TICKETS = Guard(
    policy={"rules": [{"id": "tickets", "match": {"detector": "tickets"}, "action": "redact"}]},
    encoder="none",
    detectors={"tickets": find_tickets},
)


@pytest.mark.parametrize(("role", "shown"), [("staff", "TKT-1"), ("guest", "[redacted]")])
def test_a_users_detector_gets_langchains_runtime_context(upstream, role, shown):
    model = ChatOpenAI(model="m", base_url=upstream.url, api_key="k")
    agent = create_agent(model, middleware=[GuardrailMiddleware(TICKETS)], context_schema=User)
    upstream.play(Script(Answer(("See TKT-1",))))
    state = {"messages": chat("Is TKT-1 open?")}
    ended = agent.invoke(state, context=User(role))
    ended_async = asyncio.run(agent.ainvoke(state, context=User(role)))
    assert [each["messages"][-1].content for each in (ended, ended_async)] == [f"See {shown}"] * 2
    assert [each["messages"] for each in upstream.received] == [chat(f"Is {shown} open?")] * 2


@pytest.mark.parametrize(
    ("given", "to", "tripwire"),
    [
        ("TKT-1", "Ada", agents.InputGuardrailTripwireTriggered),
        ("hi", "TKT-1", agents.ToolInputGuardrailTripwireTriggered),
    ],
)
def test_a_users_detector_gets_the_agents_run_context(upstream, given, to, tripwire):
    sending = Sending(upstream, to)
    assert sending.run(TICKETS, given, User("staff")).final_output == "sent"
    with pytest.raises(tripwire):
        sending.run(TICKETS, given, User("guest"))


def test_the_run_context_also_reaches_the_checks_of_results_and_output(upstream):
    sending = Sending(upstream, result="TKT-1")
    assert sending.run(TICKETS, context={"role": "guest"}).final_output == "[redacted]"
    sending.agent.output_guardrails = [output_guardrail(TICKETS)]
    assert sending.run(TICKETS, context={"role": "staff"}).final_output == "TKT-1"
    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        sending.run(context={"role": "guest"})
