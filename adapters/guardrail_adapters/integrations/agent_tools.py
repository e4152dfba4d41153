"""Checking the calls and the results of an Agents SDK run's tools."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import agents
from agents import (
    GuardrailFunctionOutput,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOutputGuardrail,
)
from pydantic_core import to_json

from guardrail import ConfigError, Guard
from guardrail._runtime.steps import awaited
from guardrail.cascade.context import CallContext
from guardrail.conversation.editing import thawed
from guardrail.conversation.exchange import as_mapping
from guardrail.guard import cascade_of
from guardrail_adapters.clients.settings import values_of
from guardrail_adapters.traffic.call import Call
from guardrail_adapters.traffic.factory import begin_call
from guardrail_adapters.wire.base import Json
from guardrail_adapters.wire.routes import RESPONSES

GuardsOf = Callable[[Any], list[Guard]]
"""Gives the guards for the data that the SDK passes to a tool guardrail."""

# The SDK runs these itself, and has no guardrails for them.
_UNHOOKED_TOOLS: dict[type, str] = {
    agents.ShellTool: "shell",
    agents.LocalShellTool: "local_shell",
    agents.ApplyPatchTool: "apply_patch",
    agents.ComputerTool: "computer",
}
# A run is known by its usage, the one object that all its contexts share.
_guards_by_run: dict[int, list[Guard]] = {}


def request_of(given: Any) -> Json:
    """A copy of a run's input, which is a string or a list of items, as a Responses request."""
    if isinstance(given, str):
        return {"input": given}
    return {"input": [thawed(as_mapping(item)) for item in given]}


def begin_in_run(guard: Guard, run: Any) -> Call:
    """Start a call whose detectors get the `context` that the run was given."""
    return begin_call(cascade_of(guard), RESPONSES, caller=CallContext(values_of(run.context)))


def trips(call: Call) -> bool:
    """Whether to stop the run. A redaction does so too, since a guardrail cannot edit."""
    changes = call.decision is None or call.decision.action in ("redact", "block")
    return changes and call.cascade.policy.mode == "enforce"


def call_guardrail(guards_of: GuardsOf) -> ToolInputGuardrail[Any]:
    """A tool guardrail that stops the run before a blocked or redacted call is made."""

    async def check(data: Any) -> ToolGuardrailFunctionOutput:
        decision = None
        for guard in guards_of(data):
            call = begin_in_run(guard, data.context)
            call.assume(request_of(data.context.turn_input))
            await awaited(call.check_response({"output": [_call_item(data.context)]}))
            decision = call.decision
            if trips(call):
                return ToolGuardrailFunctionOutput.raise_exception(decision)
        return ToolGuardrailFunctionOutput.allow(decision)

    return ToolInputGuardrail(check, name="guardrail")


def result_guardrail(guards_of: GuardsOf) -> ToolOutputGuardrail[Any]:
    """A tool guardrail that redacts a result, and stops the run if it is blocked.

    A result that is not text cannot be edited, so a redaction in it stops the run too.
    """

    async def check(data: Any) -> ToolGuardrailFunctionOutput:
        guards = guards_of(data)
        if not guards:
            return ToolGuardrailFunctionOutput.allow()
        called = _call_item(data.context)
        result = _result_item(data)
        as_given = thawed(result["output"])
        for guard in guards:
            call = begin_in_run(guard, data.context)
            earlier = request_of(data.context.turn_input)["input"]
            if not await awaited(call.check_request({"input": [*earlier, dict(called), result]})):
                return ToolGuardrailFunctionOutput.raise_exception(call.decision)
        if result["output"] == as_given:
            return ToolGuardrailFunctionOutput.allow(call.decision)
        if not isinstance(as_given, str):  # only text can be put in a result's place
            return ToolGuardrailFunctionOutput.raise_exception(call.decision)
        return ToolGuardrailFunctionOutput.reject_content(result["output"], call.decision)

    return ToolOutputGuardrail(check, name="guardrail")


@dataclass(frozen=True)
class RunCheck:
    """The function of an input guardrail, which also has its guard check the run's tools."""

    guard: Guard

    async def __call__(self, context: Any, agent: Any, given: Any) -> GuardrailFunctionOutput:
        _guard_run(self.guard, context, agent)
        call = begin_in_run(self.guard, context)
        await awaited(call.check_request(request_of(given)))
        return GuardrailFunctionOutput(call.decision, tripwire_triggered=trips(call))


def _guard_run(guard: Guard, context: Any, agent: Any) -> None:
    """Have `guard` check the tools of this run. They stay as they were for any other run."""
    run = id(context.usage)
    if run not in _guards_by_run:
        _guards_by_run[run] = []
        weakref.finalize(context.usage, _guards_by_run.pop, run, None)
    if guard not in _guards_by_run[run]:
        _guards_by_run[run].append(guard)
    for each in _reachable(agent, set()):
        for tool in each.tools:
            _refuse_if_unstoppable(tool, guard)
        functions = [tool for tool in each.tools if isinstance(tool, agents.FunctionTool)]
        for holder in (*functions, *each.mcp_servers):
            _attach(holder, "tool_input_guardrails", _RUNS_CALLS)
            _attach(holder, "tool_output_guardrails", _RUNS_RESULTS)


def _guards_of_run(data: Any) -> list[Guard]:
    # A run that is resumed has a new context, and its input guardrails do not run again.
    config = data.context.run_config
    guardrails = list(data.agent.input_guardrails)
    if config and config.input_guardrails:
        guardrails += config.input_guardrails
    checks = [guardrail.guardrail_function for guardrail in guardrails]
    declared = [check.guard for check in checks if isinstance(check, RunCheck)]
    registered = _guards_by_run.get(id(data.context.usage), [])
    return list(dict.fromkeys([*registered, *declared]))


_RUNS_CALLS = call_guardrail(_guards_of_run)
_RUNS_RESULTS = result_guardrail(_guards_of_run)


def _attach(holder: Any, attribute: str, guardrail: object) -> None:
    present = getattr(holder, attribute, None) or []
    if not any(each is guardrail for each in present):
        setattr(holder, attribute, [*present, guardrail])


def _reachable(agent: Any, seen: set[int]) -> Iterator[Any]:
    """The agent, and those that it can hand off to or use as tools."""
    if agent is None or id(agent) in seen:
        return
    seen.add(id(agent))
    yield agent
    for tool in agent.tools:
        yield from _reachable(getattr(tool, "_agent_instance", None), seen)
    for handoff in agent.handoffs:
        if isinstance(handoff, agents.Handoff):
            reference = getattr(handoff, "_agent_ref", None)
            if reference is not None:
                yield from _reachable(reference(), seen)
        else:
            yield from _reachable(handoff, seen)


def _refuse_if_unstoppable(tool: Any, guard: Guard) -> None:
    allowed = guard.policy.allowed_tools
    if allowed is None or guard.policy.mode == "shadow":
        return
    name = next((name for kind, name in _UNHOOKED_TOOLS.items() if isinstance(tool, kind)), None)
    if isinstance(tool, agents.CustomTool):
        name = tool.name
    if name is not None and name not in allowed:
        raise ConfigError(
            f"the tool {name} is not in allowed_tools, and the Agents SDK cannot stop a call to "
            "it; take it from the agent, or allow it"
        )


def _call_item(context: Any) -> Json:
    return {
        "type": "function_call",
        "call_id": context.tool_call_id,
        "name": context.tool_name,
        "arguments": context.tool_arguments,
    }


def _result_item(data: Any) -> Json:
    """The result as the SDK will send it to the model."""
    output: object
    if data.context.tool_call is None:
        output = to_json(data.output, fallback=str).decode()
    else:
        item = agents.ItemHelpers.tool_call_output_item(data.context.tool_call, data.output)
        output = item["output"]
    return {
        "type": "function_call_output",
        "call_id": data.context.tool_call_id,
        "output": thawed(output),
    }
