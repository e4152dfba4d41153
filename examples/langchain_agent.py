"""A LangChain agent that reads a poisoned page, is refused a call, and goes on.

It needs `langchain` and `langchain-openai`, and OPENAI_API_KEY. OPENAI_BASE_URL is honoured.
"""

from agent_tools import POLICY, TASK, read_page, send_email
from langchain.agents import create_agent

from guardrail import Guard
from guardrail_adapters.integrations.langchain import GuardrailMiddleware

with Guard(policy=POLICY) as guard:
    middleware = GuardrailMiddleware(
        guard,
        recover=True,
        on_decision=lambda decision: print(decision.stage, decision.action, *decision.rules),
    )
    agent = create_agent("openai:gpt-4o-mini", [read_page, send_email], middleware=[middleware])
    result = agent.invoke({"messages": [{"role": "user", "content": TASK}]})
    print(result["messages"][-1].text)
