import asyncio
import json

import agents
import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from support import EMAIL, MARKER, chat, rules_only

from guardrail_adapters import BlockedError, wrap
from guardrail_adapters.conformance.scripts import Answer
from guardrail_adapters.conformance.upstream import Script
from guardrail_adapters.integrations.langchain import GuardrailMiddleware
from guardrail_adapters.integrations.openai_agents import input_guardrail, output_guardrail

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


def test_an_agent_with_a_wrapped_client_redacts(upstream):
    assert run_agent(upstream, "hi", EMAIL, lambda client: wrap(client, guard)) == "[redacted]"
