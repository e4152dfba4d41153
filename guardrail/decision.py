"""The answer to a check."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from guardrail.conversation.editing import redact, thawed
from guardrail.conversation.exchange import Exchange, Messages, as_mapping
from guardrail.conversation.notices import add_notices, with_notices
from guardrail_policies.evaluation import Outcome
from guardrail_policies.evidence import Action, Escalation, Evidence, Redaction, Vote

Coverage = Literal["checked", "context", "skipped", "failed"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Timings(_Frozen):
    """How long each step of a check took, in milliseconds, including its wait in a queue.

    Example:
        print(f"{decision.timings.encoder_ms} of {decision.timings.total_ms} ms")
    """

    rules_ms: float = 0.0
    encoder_ms: float = 0.0
    judges_ms: float = 0.0
    total_ms: float = 0.0


class Cost(_Frozen):
    """The tokens and dollars that the judges used for one check.

    Example:
        spent = sum(decision.cost.usd for decision in decisions)
    """

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0


class Shadow(_Frozen):
    """What would have happened with nothing in shadow mode.

    Example:
        if decision.shadow and decision.shadow.action == "block":
            print("would have been blocked by", decision.shadow.rules)
    """

    action: Action
    rules: tuple[str, ...]
    matched: tuple[str, ...]


class SignalPlace(_Frozen):
    """Where a signal was raised: the characters `start:end` of one part.

    Example:
        for place in decision.signal_places:
            print(place.signal, place.part, place.start, place.end)
    """

    signal: str
    part: str
    start: int
    end: int


class Decision(_Frozen):
    """The result of a check: the action to take, and the evidence for it.

    It holds no conversation text, so it is safe to log. docs/library.md lists the fields.

    Example:
        decision = guard.check(messages)
        if decision.blocked:
            print(decision.rules, decision.refusal)
        log.info(decision.model_dump_json())
    """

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
    rubric_votes: dict[str, tuple[Vote, ...]] = {}
    notices: tuple[str, ...] = ()
    known_safe: tuple[str, ...] = ()

    @property
    def blocked(self) -> bool:
        """Whether the checked text must not be passed on."""
        return self.action == "block"

    def apply(self, messages: Messages) -> list[dict[str, Any]]:
        """A copy of the checked messages that may be passed on, with any redactions made.

        After a block, that is the refusal alone. `notices` are added to a refusal, and to an
        answer in prose. Those of a request that passes are yours to show.

        Example:
            decision = guard.check(messages)
            reply = decision.apply(messages)[-1]["content"]
        """
        if self.blocked:
            return [{"role": "assistant", "content": with_notices(self.refusal, self.notices)}]
        copy: list[dict[str, Any]] = [thawed(as_mapping(message)) for message in messages]
        if self.redactions:
            redact({"messages": copy}, Exchange.read(copy), self.redactions)
        if (
            self.notices
            and self.stage == "response"
            and not Exchange.read(copy[-1:]).awaits_tools()
        ):
            add_notices(copy[-1], self.notices)
        return copy


_FREE = Cost()


def derived_fields(evidence: Evidence, outcome: Outcome) -> dict[str, Any]:
    """The fields of a decision that follow from its evidence, which replay derives again."""
    worst = max(evidence.readings, key=lambda reading: reading.score, default=None)
    votes = evidence.votes
    return {
        "action": outcome.action,
        "status": "degraded" if outcome.degraded else "ok",
        "route": _route(evidence),
        "score": worst.score if worst else None,
        "agreement": worst.agreement if worst else None,
        "categories": worst.categories if worst else {},
        "signals": _signals(evidence),
        "signal_places": _signal_places(evidence),
        "rules": outcome.rules,
        "matched": outcome.matched,
        "refusal": outcome.refusal,
        "notices": outcome.notices,
        "known_safe": tuple(own.known_safe for own in evidence.readings if own.known_safe),
        "redactions": outcome.redactions,
        "shadow": _shadow(outcome.shadow),
        "votes": votes,
        "rubric_votes": {asked.rule: asked.votes for asked in evidence.rubric_votes},
        "failures": _failures(evidence),
        "cost": _cost(evidence.all_votes) if votes or evidence.rubric_votes else _FREE,
    }


def _route(evidence: Evidence) -> str:
    if any(vote.verdict for vote in evidence.all_votes):
        return "judges"
    return "encoder" if evidence.readings or evidence.topics else "rules"


def _shadow(outcome: Outcome | None) -> Shadow | None:
    if outcome is None:
        return None
    return Shadow(action=outcome.action, rules=outcome.rules, matched=outcome.matched)


def _failures(evidence: Evidence) -> tuple[str, ...]:
    failures = []
    if evidence.unreadable:
        failures.append(f"response: {evidence.unreadable}")
    # Several rules may name one detector, whose failure is listed once.
    of_detectors = (f"detector {f.detector}: {f.reason}" for f in evidence.detector_failures)
    failures.extend(dict.fromkeys(of_detectors))
    if evidence.encoder_failure:
        failures.append(f"encoder: {evidence.encoder_failure}")
    for vote in evidence.votes:
        if vote.failure:
            failures.append(f"judge {vote.judge}: {vote.failure}")
    for asked in evidence.rubric_votes:
        failed = (vote for vote in asked.votes if vote.failure)
        failures.extend(f"judge {vote.judge}: {vote.failure} on {asked.rule}" for vote in failed)
    return tuple(failures)


def _signals(evidence: Evidence) -> dict[str, float]:
    highest: dict[str, float] = {}
    for reading in evidence.readings:
        for name, signal in reading.signals.items():
            highest[name] = max(signal.score, highest.get(name, 0))
    for topic in evidence.topics:
        key = f"topic:{topic.rule}"
        highest[key] = max(topic.score, highest.get(key, 0))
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
