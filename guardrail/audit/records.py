"""The lines of an audit log. Each is a JSON object with `kind` and `format_version`."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from guardrail.conversation import parts
from guardrail.conversation.parts import Part
from guardrail.decision import Decision
from guardrail.telemetry.trail import Trail
from guardrail_policies.evidence import Evidence, Reading, Record, Stage
from guardrail_policies.schema import Policy

FORMAT_VERSION = 1


class Scope(Record):
    """What the check could have gathered, which replay under another policy needs to know."""

    parts: tuple[tuple[str, Stage], ...] = ()
    """The name and stage of each part that the rules read."""
    has_tool_calls: bool = False
    models: tuple[Literal["encoder", "judges"], ...] = ()
    """Those that this check could have asked."""
    multi_turn: bool = False
    history: tuple[Reading, ...] | None = None
    """The worst reading of the earlier turns, if they were read."""
    partial: bool = False
    """The evidence is of one piece of a stream that ended there."""
    detectors: dict[str, str] = Field(default_factory=dict)
    """The version of each detector that the policy names."""


class Text(Record):
    """One part of the conversation, as it is recorded when `audit.text` is on."""

    part: str
    stage: Stage
    text: str
    field_lengths: tuple[int, ...] = ()
    scanned: bool = True
    in_history: bool = False
    editable: bool = True
    is_tool_name: bool = False
    of_tool: str | None = None
    rules_only: bool = False
    written: str | None = None
    """A call's arguments, if they differ from `text`: by their escapes, or on a built-in's name."""

    def as_part(self) -> Part:
        """The part again, as far as the rules on structure read it."""
        field = parts.Field((), self.text if self.written is None else self.written)
        part = Part(self.part, self.stage, (field,), self.text, of_tool=self.of_tool)
        if self.is_tool_name:
            return replace(part, tool=self.text, rules_only=True, arguments=self.written)
        return replace(part, rules_only=self.rules_only)


class DecisionRecord(Decision):
    """A decision as the log holds it, with the evidence from which replay derives it again."""

    time: str
    key: str | None = None
    encoder_digest: str | None = None
    evidence: Evidence
    scope: Scope
    texts: tuple[Text, ...] | None = None


def decision_line(
    decision: Decision, trail: Trail, encoder_digest: str | None, with_text: bool
) -> bytes:
    """The line for one decision. It holds the conversation's text only `with_text`."""
    scanned = list(trail.exchange.scanned())
    worst = sorted(trail.history or (), key=lambda r: r.thresholds.uncertain - r.score)[:1]
    scope = Scope(
        parts=tuple((part.name, part.stage) for part, _ in scanned),
        has_tool_calls=any(part.tool is not None and not old for part, old in scanned),
        models=trail.models,
        multi_turn=trail.multi_turn,
        history=None if trail.history is None else tuple(worst),
        partial=trail.partial,
        detectors=dict(trail.detectors),
    )
    return _line(
        "decision",
        time=_now(),
        **decision.model_dump(),
        key=trail.key,
        encoder_digest=encoder_digest,
        evidence=trail.evidence.model_dump(exclude_defaults=True),
        scope=scope.model_dump(exclude_defaults=True),
        **({"texts": _texts(trail)} if with_text else {}),
    )


def policy_opening(digest: str) -> bytes:
    """How a policy's line starts. Quotes in text are escaped, so no text can imitate it."""
    return _line("policy", digest=digest).removesuffix(b"}\n")


def policy_line(policy: Policy, digest: str) -> bytes:
    """The line that stores a policy, written once a file before the first decision under it."""
    return _line("policy", digest=digest, policy=policy.model_dump())


def gap_line(lost: int) -> bytes:
    """The line that says how many decisions were lost while the log could not be written."""
    return _line("gap", time=_now(), lost=lost)


def _texts(trail: Trail) -> list[dict[str, Any]]:
    exchange = trail.exchange
    tools = exchange.tools_by_part()
    scanned = {part.name for part, _ in exchange.scanned()}
    return [
        {
            "part": part.name,
            "stage": part.stage,
            "text": part.text,
            "field_lengths": part.lengths_apart(),
            "scanned": part.name in scanned,
            "in_history": index < exchange.first_new,
            "editable": part.editable,
            "is_tool_name": part.tool is not None,
            **({"of_tool": tools[part.name]} if part.name in tools else {}),
            **({"rules_only": True} if part.rules_only else {}),
            **({"written": part.arguments} if part.arguments else {}),
            **({"written": part.fields[0].raw} if _has_escaped_arguments(part) else {}),
        }
        for index, message in enumerate(exchange.messages)
        for part in message.parts
    ]


def _has_escaped_arguments(part: Part) -> bool:
    is_arguments = part.stage in ("tool_call", "hosted_call") and len(part.fields) == 1
    return is_arguments and part.fields[0].raw != part.text


def _line(kind: str, **fields: Any) -> bytes:
    # ASCII only, so that no text can act on a terminal that shows the file.
    record = {"kind": kind, "format_version": FORMAT_VERSION, **fields}
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
