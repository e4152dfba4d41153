"""The rules on a whole answer and on its tool calls: `json_schema` and `tool`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from guardrail.conversation.parts import Part
from guardrail_policies.detectors.schemas import Schema
from guardrail_policies.evidence import Finding
from guardrail_policies.schema import Policy, Rule

_NO_ARGUMENTS = "{}"


class ToolCall(NamedTuple):
    """A call that the model has just made."""

    name: Part
    arguments: list[str]
    """As they are written. There are several where a stream can be read in several ways."""


def tool_calls(parts: Sequence[Part]) -> list[ToolCall]:
    """The calls in one message, each with its arguments."""
    by_call: dict[Any, list[Part]] = {}
    by_tool: dict[str | None, list[Part]] = {}
    for part in parts:
        if part.stage in ("tool_call", "hosted_call") and not part.rules_only:
            by_call.setdefault(part.call_id, []).append(part)
            by_tool.setdefault(part.of_tool, []).append(part)
    calls = []
    for name in (part for part in parts if part.tool is not None):
        linked = by_call.get(name.call_id, []) if name.call_id is not None else []
        own = [part for part in linked if part.of_tool in (None, name.tool)]
        if not own:  # with no link between them, any arguments of this tool may be this call's
            own = [part for part in by_tool.get(name.tool, []) if part.call_id is None]
        if not own and name.call_id is None:
            own = by_tool.get(None, [])
        written = ["".join(field.raw for field in part.fields) for part in own]
        calls.append(ToolCall(name, [text.strip() or _NO_ARGUMENTS for text in written or [""]]))
    return calls


class StructureRules:
    """A policy's `tool` and `json_schema` rules, with their schemas compiled."""

    def __init__(self, policy: Policy) -> None:
        self.rules = [rule for rule in policy.rules if rule.match.reads_structure]
        self._schemas: dict[str, Schema] = {}
        for rule in self.rules:
            definition = _definition(rule)
            if definition is not None:
                self._schemas[rule.id] = Schema(definition)

    def findings(self, parts: Sequence[Part]) -> Iterator[Finding]:
        """What holds of a whole response. That of a rule with `after` still awaits that test."""
        calls = tool_calls(parts)
        for rule in self.rules:
            if rule.match.tool:
                at_fault = self._refused_calls(rule, calls)
            else:
                at_fault = self._misfit_answer(rule, parts)
            for part in at_fault:
                yield Finding(rule=rule.id, part=part.name, start=0, end=len(part.text))

    def awaiting_results(self, findings: Collection[Finding]) -> list[Rule]:
        """The rules among these findings that hold only after a flagged tool result."""
        found = {finding.rule for finding in findings}
        return [rule for rule in self.rules if rule.match.after and rule.id in found]

    def _refused_calls(self, rule: Rule, calls: Sequence[ToolCall]) -> list[Part]:
        schema = self._schemas.get(rule.id)
        fits: dict[str, bool] = {}
        refused = []
        for call in calls:
            if not rule.match.names_tool(call.name.tool or ""):
                continue
            if schema is not None:
                fits.update(
                    (text, schema.fits(text)) for text in call.arguments if text not in fits
                )
            if schema is None or not all(fits[text] for text in call.arguments):
                refused.append(call.name)
        return refused

    def _misfit_answer(self, rule: Rule, parts: Sequence[Part]) -> list[Part]:
        """A message that calls one of the client's tools is not yet the answer."""
        answer = [part for part in parts if part.stage == "response" and not part.rules_only]
        has_calls = any(part.tool is not None for part in parts)
        has_hosted_calls = any(part.stage in ("hosted_call", "hosted_result") for part in parts)
        if not answer or (has_calls and not has_hosted_calls):
            return []
        fits = self._schemas[rule.id].fits("".join(part.text for part in answer))
        return [] if fits else answer[:1]


def _definition(rule: Rule) -> Mapping[str, Any] | None:
    return rule.match.arguments if rule.match.tool else rule.match.json_schema
