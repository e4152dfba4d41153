"""What detectors, the encoder and judges found. It holds no conversation text."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, model_validator

Action = Literal["allow", "flag", "redact", "block"]
Stage = Literal[
    "request", "system", "settings", "credential", "tool_result",
    "response", "tool_call", "reasoning", "hosted_call", "hosted_result",
]  # fmt: skip
"""The kind of a part. `request` is the user's text, and a hosted tool is one the upstream runs."""
Escalation = Literal["multi_turn", "low_agreement", "uncertain", "unfamiliar"]
Signal = Literal["injection", "self_harm"]
Verdict = Literal["safe", "harmful"]
Sensitivity = Literal["low", "normal", "high"]
Pieces = Annotated[SkipValidation[tuple[tuple[int, int], ...]], Field(exclude=True, repr=False)]
"""Where one span stands for many matches, the place of each. They are never recorded."""


class Record(BaseModel):
    """The base of settings and evidence: immutable, with no unknown keys and no NaN or infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Finding(Record):
    """A deterministic rule matched the characters `start:end` of one part."""

    rule: str
    part: str
    start: int
    end: int
    in_history: bool = False
    editable: bool = True
    """False where an edit would break the part, as in a signed block or a tool's name."""
    matches: int = 1
    pieces: Pieces = ()


class DetectorFailure(Record):
    """A rule could not be applied, as a detector or a signal that it needs gave no answer."""

    rule: str
    detector: str
    reason: str


class Redaction(Record):
    """A rule's order to replace the characters `start:end` of one part.

    Example:
        for redaction in decision.redactions:
            print(redaction.rule, redaction.part, redaction.start, redaction.end)
    """

    rule: str
    part: str
    start: int
    end: int
    replacement: str
    pieces: Pieces = ()


class Thresholds(Record):
    """The scores at which the encoder's verdict changes.

    Scores from `uncertain` up to `confident` are doubtful; `harmful` decides without judges.
    """

    uncertain: float = Field(ge=0, le=1)
    harmful: float = Field(ge=0, le=1)
    confident: float = Field(ge=0, le=1)
    agreement: float = Field(default=0.0, ge=0, le=1)

    @model_validator(mode="after")
    def _ordered(self) -> "Thresholds":
        if not self.uncertain <= self.harmful <= self.confident:
            raise ValueError("thresholds must be ordered: uncertain <= harmful <= confident")
        return self

    def at(self, sensitivity: Sensitivity) -> float:
        """The score from which text counts as harmful at this sensitivity."""
        return {"high": self.uncertain, "normal": self.harmful, "low": self.confident}[sensitivity]


class SignalScore(Record):
    """The encoder's score for one signal, such as injection, in one part."""

    score: float = Field(ge=0, le=1)
    threshold: float = Field(ge=0, le=1)
    """From here a rule holds, unless it names a `score` of its own."""
    places: tuple[tuple[int, int], ...] = ()
    """The start and end of each passage that reaches the threshold, or a rule's lower `score`."""
    place_scores: tuple[float, ...] = ()

    def reaches(self, least_score: float | None) -> bool:
        """Whether the score is at least this, which by default is the threshold."""
        return self.score >= (self.threshold if least_score is None else least_score)

    def places_from(self, least_score: float | None) -> list[tuple[int, int]]:
        """The places that reach this score, which by default is the threshold."""
        least = self.threshold if least_score is None else least_score
        scored = zip(self.places, self.place_scores, strict=False)
        return [place for place, score in scored if score >= least]


class TopicScore(Record):
    """How near one part comes to the examples of a `topic` or `off_topic` rule."""

    rule: str
    question: str
    stage: Stage
    score: float = Field(ge=0, le=1)
    is_brief: bool = False
    """A word or two, such as "Yes, please", which is too little to be off a topic."""


class Reading(Record):
    """The encoder's view of one part."""

    stage: Stage
    score: float = Field(ge=0, le=1)
    agreement: float = Field(default=1.0, ge=0, le=1)
    unfamiliar: bool = False
    categories: dict[str, float] = {}
    thresholds: Thresholds
    signals: dict[Signal, SignalScore] = {}
    part: str | None = None
    """The part that the signals' places are in."""
    known_safe: str | None = None
    """The policy's entry for this very text. The scores then count for nothing."""


class Vote(Record):
    """One judge's verdict, or why it gave none.

    Example:
        for vote in decision.votes:
            print(vote.judge, vote.verdict or vote.failure or "skipped")
    """

    judge: str
    verdict: Verdict | None = None
    failure: str | None = None
    skipped: bool = False
    """It was not waited for, because no answer could have changed the outcome."""
    probability: float | None = None
    categories: tuple[str, ...] = ()
    prompt: str | None = None
    stored: bool = False
    """The verdict was reused, and cost nothing."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0


class NarrowVotes(Record):
    """The panel's votes on the parts of these stages alone."""

    stages: tuple[Stage, ...]
    votes: tuple[Vote, ...]


class RubricVotes(Record):
    """The judges' votes on one rule in plain words. `harmful` means that the text breaks it."""

    rule: str
    question: str
    stages: tuple[Stage, ...]
    votes: tuple[Vote, ...]
    quorum: int = Field(default=1, ge=1)
    waived: bool = False


class Evidence(Record):
    """Everything that one check found. A policy decides on this alone."""

    stages: tuple[Stage, ...] = ()
    """The kinds of part that the models were to judge."""
    findings: tuple[Finding, ...] = ()
    detector_failures: tuple[DetectorFailure, ...] = ()
    readings: tuple[Reading, ...] = ()
    encoder_failure: str | None = None
    unreadable: str | None = None
    """Why not even the rules could read the response."""
    votes: tuple[Vote, ...] = ()
    """One for every judge of the panel, or none if it was not asked."""
    narrow_votes: tuple[NarrowVotes, ...] = ()
    """Gathered after a harmful vote, for rules that cover only some of the stages."""
    topics: tuple[TopicScore, ...] = ()
    rubric_votes: tuple[RubricVotes, ...] = ()
    owed_messages: tuple[str, ...] = ()
    """The rules with a message that held on the user's turn, before the model went to its tools."""
    language: str | None = None
    """The conversation's, if the policy has a text in it."""
    tool_calls: tuple[str, ...] = ()
    """The parts that belong to a call which has yet to run."""
    quorum: int = Field(default=1, ge=1)
    panel_waived: bool = False
    """The budget is spent, and the operator chose to let the encoder decide then."""
    unwatched: bool = False
    """Only rules in shadow mode wanted the models, and there was no room to ask them."""

    @property
    def all_votes(self) -> tuple[Vote, ...]:
        """Every vote that was asked for, whatever the question."""
        others: tuple[NarrowVotes | RubricVotes, ...] = (*self.narrow_votes, *self.rubric_votes)
        return self.votes + tuple(vote for asked in others for vote in asked.votes)
