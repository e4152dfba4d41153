"""Checking the calls and the results of an Agents SDK run's tools."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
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
from guardrail_policies.languages import worded

ChecksOf = Callable[[Any], list["RunCheck"]]
"""Gives the checks for the data that the SDK passes to a tool guardrail."""

# The SDK runs these itself, and has no guardrails for them.
_UNHOOKED_TOOLS: dict[type, str] = {
    agents.ShellTool: "shell",
    agents.LocalShellTool: "local_shell",
    agents.ApplyPatchTool: "apply_patch",
    agents.ComputerTool: "computer",
}


@dataclass
class _Run:
    checks: list["RunCheck"] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    """Its calls and their results as they came, which the SDK does not show to a guardrail."""
    is_resumed: bool = False


# A run is known by its usage, the one object that all its contexts share.
_runs: dict[int, _Run] = {}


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


async def assume_run(call: Call, context: Any, agent: Any) -> None:
    """Give the call what led to a model's output: the input, and what the policy needs besides."""
    request = request_of(getattr(context, "turn_input", []))
    if run := _runs.get(id(getattr(context, "usage", None))):
        request["input"] += thawed(run.results)
        if run.is_resumed and any(rule.match.after for rule in call.cascade.policy.rules):
            request["previous_response_id"] = "resumed"  # says that earlier results are missing
    if any(rule.match.leak for rule in call.cascade.policy.rules):
        request["instructions"] = await agent.get_system_prompt(context)
    call.assume(request)


def call_guardrail(checks_of: ChecksOf) -> ToolInputGuardrail[Any]:
    """A tool guardrail that keeps a blocked or redacted call from being made."""

    async def check(data: Any) -> ToolGuardrailFunctionOutput:
        decision = None
        for own in checks_of(data):
            call = begin_in_run(own.guard, data.context)
            await assume_run(call, data.context, data.agent)
            await awaited(call.check_response({"output": [_call_item(data.context)]}))
            decision = call.decision
            if trips(call) and own.recover:
                refusal = call.refusal or worded(call.cascade.policy.refusal, None)
                return ToolGuardrailFunctionOutput.reject_content(refusal, decision)
            if trips(call):
                return ToolGuardrailFunctionOutput.raise_exception(decision)
        return ToolGuardrailFunctionOutput.allow(decision)

    return ToolInputGuardrail(check, name="guardrail")


def result_guardrail(checks_of: ChecksOf) -> ToolOutputGuardrail[Any]:
    """A tool guardrail that redacts a result, and stops the run if it is blocked.

    A result that is not text cannot be edited, so a redaction in it stops the run too.
    """

    async def check(data: Any) -> ToolGuardrailFunctionOutput:
        guards = [own.guard for own in checks_of(data)]
        if not guards:
            return ToolGuardrailFunctionOutput.allow()
        called = _call_item(data.context)
        result = _result_item(data)
        as_given = thawed(result["output"])
        if any(rule.match.after for guard in guards for rule in guard.policy.rules):
            _run_of(data.context).results += [dict(called), thawed(result)]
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
    recover: bool = False

    async def __call__(self, context: Any, agent: Any, given: Any) -> GuardrailFunctionOutput:
        _guard_run(self, context, agent)
        call = begin_in_run(self.guard, context)
        await awaited(call.check_request(request_of(given)))
        return GuardrailFunctionOutput(call.decision, tripwire_triggered=trips(call))


def _run_of(context: Any) -> _Run:
    key = id(context.usage)
    if key not in _runs:
        _runs[key] = _Run()
        weakref.finalize(context.usage, _runs.pop, key, None)
    return _runs[key]


def _guard_run(check: RunCheck, context: Any, agent: Any) -> None:
    """Have the tools of this run checked. They stay as they were for any other run."""
    _run_of(context).checks.append(check)
    for each in _reachable(agent, set()):
        for tool in each.tools:
            _refuse_if_unstoppable(tool, check.guard)
        functions = [tool for tool in each.tools if isinstance(tool, agents.FunctionTool)]
        for holder in (*functions, *each.mcp_servers):
            _attach(holder, "tool_input_guardrails", _RUNS_CALLS)
            _attach(holder, "tool_output_guardrails", _RUNS_RESULTS)


def _checks_of_run(data: Any) -> list[RunCheck]:
    # A run that is resumed has a new context, and its input guardrails do not run again.
    config = data.context.run_config
    guardrails = list(data.agent.input_guardrails)
    if config and config.input_guardrails:
        guardrails += config.input_guardrails
    checks = [guardrail.guardrail_function for guardrail in guardrails]
    declared = [check for check in checks if isinstance(check, RunCheck)]
    run = _run_of(data.context)
    run.is_resumed = not run.checks
    return list(dict.fromkeys([*run.checks, *declared]))


_RUNS_CALLS = call_guardrail(_checks_of_run)
_RUNS_RESULTS = result_guardrail(_checks_of_run)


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
    policy = guard.policy
    name = next((name for kind, name in _UNHOOKED_TOOLS.items() if isinstance(tool, kind)), None)
    if isinstance(tool, agents.CustomTool):
        name = tool.name
    if name is None or policy.mode == "shadow":
        return
    if policy.allowed_tools is not None and name not in policy.allowed_tools:
        raise ConfigError(
            f"the tool {name} is not in allowed_tools, and the Agents SDK cannot stop a call to "
            "it; take it from the agent, or allow it"
        )
    for rule in policy.enforced_rules:
        if rule.action == "block" and rule.match.names_tool(name):
            raise ConfigError(
                f"the rule {rule.id} names the tool {name}, and the Agents SDK cannot stop a call "
                "to it; give the agent a wrapped client"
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
