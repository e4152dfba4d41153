"""The answer to a check."""

import copy
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from guardrail.errors import InputError
from guardrail.exchange import Exchange, Messages, as_mapping
from guardrail.parts import Edit, Path
from guardrail_policies.evidence import Action, Escalation, Finding, Vote

Coverage = Literal["checked", "context", "skipped", "failed"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Redaction(_Frozen):
    rule: str
    part: str
    start: int
    end: int
    replacement: str


class Timings(_Frozen):
    """Milliseconds. Each stage includes its wait in a queue."""

    rules_ms: float = 0.0
    encoder_ms: float = 0.0
    judges_ms: float = 0.0
    total_ms: float = 0.0


class Cost(_Frozen):
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0


class Decision(_Frozen):
    """It holds no conversation text, so it is safe to log. docs/library.md lists the fields."""

    schema_version: Literal[1] = 1
    action: Action
    status: Literal["ok", "degraded"]
    route: Literal["rules", "encoder", "judges"]
    score: float | None
    agreement: float | None
    escalation: tuple[Escalation, ...]
    rules: tuple[str, ...]
    matched: tuple[str, ...]
    categories: dict[str, float]
    votes: tuple[Vote, ...]
    coverage: dict[str, Coverage]
    failures: tuple[str, ...]
    refusal: str | None
    redactions: tuple[Redaction, ...]
    policy_digest: str
    packet_digest: str | None
    encoder: str | None
    timings: Timings
    cost: Cost

    @property
    def blocked(self) -> bool:
        return self.action == "block"

    def apply(self, messages: Messages) -> list[dict[str, Any]]:
        """A copy of the checked messages that may be passed on.

        After a block, that is the refusal alone.
        """
        if self.blocked:
            return [{"role": "assistant", "content": self.refusal}]
        result = [_thawed(as_mapping(message)) for message in messages]
        edits = _merged(self.redactions)
        parts = [part for part, _ in Exchange.read(messages).scanned()] if edits else []
        if not edits.keys() <= {part.name for part in parts}:
            raise InputError("these are not the messages that this decision was made on")
        for part in reversed(parts):
            if part.name not in edits:
                continue
            if part.stage == "reasoning" and not part.editable:
                # A signed block cannot be edited, so one in the history is dropped whole.
                block = part.fields[0].path[:-1]
                del _holder(result, block)[block[-1]]
                continue
            for path, value in part.edited(edits[part.name]):
                _holder(result, path)[path[-1]] = value
        return result


def redaction_of(finding: Finding, replacement: str) -> Redaction:
    where = finding.model_dump(include={"rule", "part", "start", "end"})
    return Redaction(**where, replacement=replacement)


def _merged(redactions: Iterable[Redaction]) -> dict[str, list[Edit]]:
    edits: dict[str, list[Edit]] = {}
    for redaction in redactions:
        own = edits.setdefault(redaction.part, [])
        if own and redaction.start < own[-1][1]:
            own[-1] = (own[-1][0], max(own[-1][1], redaction.end), own[-1][2])
        else:
            own.append((redaction.start, redaction.end, redaction.replacement))
    return edits


def _holder(messages: Any, path: Path) -> Any:
    for step in path[:-1]:
        messages = messages[step]
    return messages


def _thawed(value: Any) -> Any:
    if hasattr(value, "items"):
        return {key: _thawed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_thawed(item) for item in value]
    return copy.copy(value)
