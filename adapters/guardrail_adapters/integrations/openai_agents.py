"""Guardrails for the OpenAI Agents SDK.

They can stop a run but not edit it, so a redaction trips them too, except in a tool's result.
The output guardrail runs after tokens have streamed: for those, give the agent a wrapped client.
"""

from typing import Any

from agents import (
    GuardrailFunctionOutput,
    InputGuardrail,
    OutputGuardrail,
    ToolInputGuardrail,
    ToolOutputGuardrail,
)
from pydantic_core import to_json

from guardrail import Guard
from guardrail._runtime.steps import awaited
from guardrail_adapters.integrations import agent_tools


def input_guardrail(guard: Guard, *, recover: bool = False) -> InputGuardrail[Any]:
    """Checks a run's input, and from then on the calls and the results of its tools.

    With `recover`, a refused tool call does not end the run. The model gets the rule's refusal in
    place of the result, and goes on. Your own detectors get the run's `context` as `text.context`.

    Example:
        guard = Guard()
        agent = Agent(
            name="Support",
            input_guardrails=[input_guardrail(guard)],
            output_guardrails=[output_guardrail(guard)],
        )
    """
    check = agent_tools.RunCheck(guard, recover)
    # By default the model would be called meanwhile, with text that a rule may block.
    return InputGuardrail(check, name="guardrail", run_in_parallel=False)


def output_guardrail(guard: Guard) -> OutputGuardrail[Any]:
    """Checks an agent's final output. One that is not text is checked as JSON."""

    async def check(context: Any, agent: Any, output: Any) -> GuardrailFunctionOutput:
        call = agent_tools.begin_in_run(guard, context)
        await agent_tools.assume_run(call, context, agent)
        text = output if isinstance(output, str) else to_json(output, fallback=str).decode()
        item = {"type": "message", "content": text}
        await awaited(call.check_response({"output": [item]}))
        return GuardrailFunctionOutput(call.decision, tripwire_triggered=agent_tools.trips(call))

    return OutputGuardrail(check, name="guardrail")


def tool_input_guardrail(guard: Guard, *, recover: bool = False) -> ToolInputGuardrail[Any]:
    """Checks every call to one tool, also in a run that no input guardrail has seen."""
    return agent_tools.call_guardrail(lambda _: [agent_tools.RunCheck(guard, recover)])


def tool_output_guardrail(guard: Guard) -> ToolOutputGuardrail[Any]:
    """Checks every result of one tool, also in a run that no input guardrail has seen."""
    return agent_tools.result_guardrail(lambda _: [agent_tools.RunCheck(guard)])
