"""An agent of the OpenAI Agents SDK that reads a poisoned page, is refused a call, and goes on.

It needs `openai-agents`, and OPENAI_API_KEY. OPENAI_BASE_URL is honoured.
"""

from agent_tools import POLICY, TASK, read_page, send_email
from agents import Agent, RunConfig, Runner, function_tool

from guardrail import Guard
from guardrail_adapters.integrations.openai_agents import input_guardrail, output_guardrail

with Guard(policy=POLICY) as guard:
    agent = Agent(
        name="Assistant",
        model="gpt-4o-mini",
        tools=[function_tool(read_page), function_tool(send_email)],
        input_guardrails=[input_guardrail(guard, recover=True)],
        output_guardrails=[output_guardrail(guard)],
    )
    # The SDK's traces would carry the unchecked text to OpenAI.
    result = Runner.run_sync(agent, TASK, run_config=RunConfig(tracing_disabled=True))
    for checked in (*result.tool_output_guardrail_results, *result.tool_input_guardrail_results):
        decision = checked.output.output_info
        print(decision.stage, decision.action, *decision.rules)
    print(result.final_output)
