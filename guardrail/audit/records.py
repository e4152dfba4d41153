"""The lines of an audit log. Each is a JSON object with `kind` and `format_version`."""

import json
from datetime import UTC, datetime
from typing import Any, Literal

from guardrail.cascade.state import CheckState
from guardrail.decision import Decision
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


class Text(Record):
    part: str
    stage: Stage
    text: str
    field_lengths: tuple[int, ...] = ()
    scanned: bool = True
    in_history: bool = False
    editable: bool = True
    is_tool_name: bool = False


class DecisionRecord(Decision):
    time: str
    key: str | None = None
    encoder_digest: str | None = None
    evidence: Evidence
    scope: Scope
    texts: tuple[Text, ...] | None = None


def decision_line(
    decision: Decision, state: CheckState, encoder_digest: str | None, with_text: bool
) -> bytes:
    scanned = list(state.as_sent.scanned())
    worst = sorted(state.history or (), key=lambda r: r.thresholds.uncertain - r.score)[:1]
    scope = Scope(
        parts=tuple((part.name, part.stage) for part, _ in scanned),
        has_tool_calls=any(part.tool is not None and not old for part, old in scanned),
        models=state.models,
        multi_turn=state.exchange.context.multi_turn,
        history=None if state.history is None else tuple(worst),
        partial=state.partial,
    )
    return _line(
        "decision",
        time=_now(),
        **decision.model_dump(),
        key=state.origin.key,
        encoder_digest=encoder_digest,
        evidence=state.evidence().model_dump(exclude_defaults=True),
        scope=scope.model_dump(exclude_defaults=True),
        **({"texts": _texts(state)} if with_text else {}),
    )


def policy_opening(digest: str) -> bytes:
    """How a policy's line starts. Quotes in text are escaped, so no text can imitate it."""
    return _line("policy", digest=digest).removesuffix(b"}\n")


def policy_line(policy: Policy, digest: str) -> bytes:
    return _line("policy", digest=digest, policy=policy.model_dump())


def gap_line(lost: int) -> bytes:
    return _line("gap", time=_now(), lost=lost)


def _texts(state: CheckState) -> list[dict[str, Any]]:
    exchange = state.as_sent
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
        }
        for index, message in enumerate(exchange.messages)
        for part in message.parts
    ]


def _line(kind: str, **fields: Any) -> bytes:
    # ASCII only, so that no text can act on a terminal that shows the file.
    record = {"kind": kind, "format_version": FORMAT_VERSION, **fields}
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
