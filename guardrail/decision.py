"""The answer to a check."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from guardrail.conversation.editing import redact, thawed
from guardrail.conversation.exchange import Exchange, Messages, as_mapping
from guardrail_policies.evaluation import Outcome
from guardrail_policies.evidence import Action, Escalation, Evidence, Redaction, Vote

Coverage = Literal["checked", "context", "skipped", "failed"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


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


class Shadow(_Frozen):
    """What would have happened with nothing in shadow mode."""

    action: Action
    rules: tuple[str, ...]
    matched: tuple[str, ...]


class SignalPlace(_Frozen):
    """The characters `start:end` of a part raised a signal."""

    signal: str
    part: str
    start: int
    end: int


class Decision(_Frozen):
    """It holds no conversation text, so it is safe to log. docs/library.md lists the fields."""

    schema_version: Literal[1] = 1
    id: str
    stage: Literal["request", "response"]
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
    shadow: Shadow | None = None
    signals: dict[str, float] = {}
    signal_places: tuple[SignalPlace, ...] = ()

    @property
    def blocked(self) -> bool:
        return self.action == "block"

    def apply(self, messages: Messages) -> list[dict[str, Any]]:
        """A copy of the checked messages that may be passed on.

        After a block, that is the refusal alone.
        """
        if self.blocked:
            return [{"role": "assistant", "content": self.refusal}]
        copy: list[dict[str, Any]] = [thawed(as_mapping(message)) for message in messages]
        if self.redactions:
            redact({"messages": copy}, Exchange.read(copy), self.redactions)
        return copy


_FREE = Cost()


def derived_fields(evidence: Evidence, outcome: Outcome) -> dict[str, Any]:
    """The fields of a decision that follow from its evidence, which replay derives again."""
    worst = max(evidence.readings, key=lambda reading: reading.score, default=None)
    votes = evidence.votes
    shadow = outcome.shadow
    paid_for = votes + tuple(vote for narrow in evidence.narrow_votes for vote in narrow.votes)
    failures = [f"response: {evidence.unreadable}"] if evidence.unreadable else []
    failures += dict.fromkeys(
        f"detector {f.detector}: {f.reason}" for f in evidence.detector_failures
    )
    failures += [f"encoder: {evidence.encoder_failure}"] if evidence.encoder_failure else []
    failures += [f"judge {vote.judge}: {vote.failure}" for vote in votes if vote.failure]
    return {
        "action": outcome.action,
        "status": "degraded" if outcome.degraded else "ok",
        "route": "judges" if any(v.verdict for v in votes) else "encoder" if worst else "rules",
        "score": worst.score if worst else None,
        "agreement": worst.agreement if worst else None,
        "categories": worst.categories if worst else {},
        "signals": _signals(evidence),
        "signal_places": _signal_places(evidence),
        "rules": outcome.rules,
        "matched": outcome.matched,
        "refusal": outcome.refusal,
        "redactions": outcome.redactions,
        "shadow": shadow
        and Shadow(action=shadow.action, rules=shadow.rules, matched=shadow.matched),
        "votes": votes,
        "failures": tuple(failures),
        "cost": _cost(paid_for) if votes else _FREE,
    }


def _signals(evidence: Evidence) -> dict[str, float]:
    highest: dict[str, float] = {}
    for reading in evidence.readings:
        for name, signal in reading.signals.items():
            highest[name] = max(signal.score, highest.get(name, 0))
    return highest


def _signal_places(evidence: Evidence) -> tuple[SignalPlace, ...]:
    return tuple(
        SignalPlace(signal=name, part=reading.part or "", start=start, end=end)
        for reading in evidence.readings
        for name, signal in reading.signals.items()
        for start, end in signal.places
    )


def _cost(votes: tuple[Vote, ...]) -> Cost:
    return Cost(
        input_tokens=sum(vote.input_tokens for vote in votes),
        output_tokens=sum(vote.output_tokens for vote in votes),
        usd=sum(vote.cost_usd for vote in votes),
    )
