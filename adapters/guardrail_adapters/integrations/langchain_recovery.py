"""Answering a LangChain model's refused tool calls with errors, so that its agent can go on."""

from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from guardrail._runtime.steps import Steps
from guardrail_adapters.integrations.langchain_messages import dump, restored
from guardrail_adapters.traffic.call import Call
from guardrail_adapters.wire.base import Json
from guardrail_policies.schema import TOOLS_RULE

_REFUSED_NAME = "refused"


def with_tool_errors(call: Call, result: Sequence[BaseMessage]) -> Steps[list[BaseMessage]]:
    """A blocked message, then an error for each refused call. Empty if its own text is at fault.

    The text and each call are checked apart. An agent does not run a call that has its answer.
    """
    message = result[0]
    if len(result) > 1 or not isinstance(message, AIMessage):
        return []
    if not message.tool_calls or message.invalid_tool_calls:
        return []
    spoken = _without_calls(message)
    plain = dump(spoken)
    said = plain | {"content": plain["content"] or None}
    checked = yield from call.check_response({"choices": [{"message": said}]}, adds_notices=False)
    if checked.refusal is not None:
        return []
    (spoken,) = restored([spoken], [said | {"content": said["content"] or plain["content"]}])
    kept = []
    errors: list[BaseMessage] = []
    for own in message.tool_calls:
        alone: Json = dump(AIMessage("", tool_calls=[own])) | {"content": None}
        checked = yield from call.check_response({"choices": [{"message": alone}]})
        if checked.refusal is None:
            kept.append({**own, "args": alone["tool_calls"][0]["arguments"]})
            continue
        kept.append(_as_shown(call, dict(own)))
        name = kept[-1]["name"]
        errors.append(
            ToolMessage(checked.refusal, tool_call_id=own["id"], name=name, status="error")
        )
    if not errors:  # only the whole is at fault
        return []
    return [spoken.model_copy(update={"tool_calls": kept}), *errors]


def _without_calls(message: AIMessage) -> AIMessage:
    """Some providers repeat a call among the content's blocks. LangChain writes those again."""
    ids = {own["id"] for own in message.tool_calls}
    content = message.content
    if isinstance(content, list):
        content = [block for block in content if not _is_call(block, ids)]
    return message.model_copy(update={"content": content, "tool_calls": []})


def _is_call(block: Any, ids: Collection[str | None]) -> bool:
    return isinstance(block, dict) and (block.get("call_id") or block.get("id", "")) in ids


def _as_shown(call: Call, refused: Json) -> Json:
    """A refused call stays in the agent's state, so it must not keep any text that was at fault."""
    assert call.decision is not None
    rules = call.cascade.policy.rules
    on_tools = {TOOLS_RULE, *(rule.id for rule in rules if rule.match.tool)}
    if on_tools.issuperset(call.decision.matched):
        return refused
    return refused | {"name": _REFUSED_NAME, "args": {}}
