"""The rules on a whole answer and on its tool calls: `json_schema` and `tool`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from guardrail.conversation.parts import Part, awaits_tools
from guardrail_policies.detectors.schemas import Schema
from guardrail_policies.evidence import Finding
from guardrail_policies.schema import Policy, Rule

_NO_ARGUMENTS = "{}"


class ToolCall(NamedTuple):
    """A call that the model has just made."""

    name: Part
    arguments: frozenset[str]
    """As they are written. There are several where a stream can be read in several ways."""


def tool_calls(parts: Sequence[Part]) -> list[ToolCall]:
    """The calls in one message, each with its arguments."""
    by_call: dict[Any, list[Part]] = {}
    by_tool: dict[str | None, list[Part]] = {}
    for part in parts:
        if part.stage in ("tool_call", "hosted_call") and not part.rules_only:
            by_call.setdefault(part.call_id, []).append(part)
            by_tool.setdefault(part.of_tool, []).append(part)

    @cache
    def arguments_of(call_id: Any, tool: str | None) -> frozenset[str]:
        linked = by_call.get(call_id, []) if call_id is not None else []
        own = [part for part in linked if part.of_tool in (None, tool)]
        if not own:  # with no link between them, any arguments of this tool may be this call's
            own = [part for part in by_tool.get(tool, []) if part.call_id is None]
        if not own and call_id is None:
            own = by_tool.get(None, [])
        written = ["".join(field.raw for field in part.fields) for part in own]
        return frozenset(text.strip() or _NO_ARGUMENTS for text in written or [""])

    calls = []
    for name in (part for part in parts if part.tool is not None):
        if name.arguments is None:
            calls.append(ToolCall(name, arguments_of(name.call_id, name.tool)))
        else:
            calls.append(ToolCall(name, frozenset([name.arguments])))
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

        @cache
        def all_fit(arguments: frozenset[str]) -> bool:
            return schema is not None and all(map(schema.fits, arguments))

        named = (call for call in calls if rule.match.names_tool(call.name.tool or ""))
        return [call.name for call in named if not all_fit(call.arguments)]

    def _misfit_answer(self, rule: Rule, parts: Sequence[Part]) -> list[Part]:
        answer = [part for part in parts if part.stage == "response" and not part.rules_only]
        if not answer or awaits_tools(parts):
            return []
        fits = self._schemas[rule.id].fits("".join(part.text for part in answer))
        return [] if fits else answer[:1]


def _definition(rule: Rule) -> Mapping[str, Any] | None:
    return rule.match.arguments if rule.match.tool else rule.match.json_schema
