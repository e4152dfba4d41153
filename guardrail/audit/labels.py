"""What a person says of a logged decision, and what follows from it."""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from guardrail.audit.conversation import messages_of, role_of
from guardrail.audit.reading import Entry
from guardrail.audit.records import DecisionRecord
from guardrail.decision import Decision, Shadow
from guardrail_policies.evaluation import STRICTNESS
from guardrail_policies.evidence import Action, Signal, Verdict

Review = Literal["right", "wrong"]

_TIME_PUNCTUATION = str.maketrans("", "", "-:.Z")


class Label(BaseModel):
    """One line of a labels file: a decision, and whether it was right."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["label"] = "label"
    format_version: Literal[1] = 1
    decision: str
    review: Review | None
    """None takes an earlier label back."""
    id: str
    action: Action
    """The action that was reviewed: the one with nothing in shadow mode."""
    rules: tuple[str, ...] = ()
    harm: Verdict | None = None
    """None where the decision was not about harm, as when a rule masked an address."""
    signals: dict[Signal, bool] = Field(default_factory=dict)
    answer_only: bool = False
    """The request had a decision of its own, so the rules read only the last message."""
    multi_turn: bool = False
    """It counted as a conversation of several turns, which a call's request never does."""
    messages: list[dict[str, Any]] | None = None

    def accepts(self, action: Action) -> bool:
        """Whether a policy that takes this action agrees with the reviewer."""
        if self.review == "right":
            return action == self.action
        if self.action == "allow":
            return action != "allow"
        return STRICTNESS[action] < STRICTNESS[self.action]

    @property
    def expected(self) -> str:
        """The actions that `accepts` takes, in words."""
        return " or ".join(action for action in STRICTNESS if self.accepts(action))


def sortable_time(time: str) -> str:
    """A log's time without its punctuation, as the names of decisions begin."""
    return time.translate(_TIME_PUNCTUATION)


def decision_name(time: str, call_id: str, parts: Iterable[str]) -> str:
    """A name for one decision, which sorts by time and outlasts rotation.

    The decisions of a call share its id, and differ in the parts that they cover.
    """
    digest = hashlib.sha256(ascii([call_id, sorted(parts)]).encode()).hexdigest()
    return f"{sortable_time(time)}-{digest[:12]}"


def name_of(record: DecisionRecord) -> str:
    """The `decision_name` of a record."""
    return decision_name(record.time, record.id, record.coverage)


def as_enforced(decision: Decision) -> Decision | Shadow:
    """The action and the rules that the decision would have had with nothing in shadow mode."""
    return decision.shadow or decision


def label_for(entry: Entry, review: Review | None) -> Label:
    """The label that calls a logged decision right or wrong, or with None takes that back."""
    record = entry.record
    outcome = as_enforced(record)
    identity = Label(decision=name_of(record), review=review, id=record.id, action=outcome.action)
    if review is None:
        return identity
    is_right = review == "right"
    matches = [rule.match for rule in entry.policy.rules if rule.id in outcome.rules]
    harm: Verdict | None = None
    if outcome.action == "allow":
        harm = "safe" if is_right else "harmful"
    elif any(match.is_about_harm for match in matches):
        harm = "harmful" if is_right else "safe"
    signals = {match.signal: is_right for match in matches if match.signal}
    if is_right and len(matches) > 1:  # any one of the rules may be the one that was right
        harm = harm if all(match.is_about_harm for match in matches) else None
        signals = {}
    facts: dict[str, Any] = {"rules": outcome.rules, "harm": harm, "signals": signals}
    facts["multi_turn"] = record.scope.multi_turn
    if record.texts is not None:
        is_response = record.stage == "response"
        new = (text for text in record.texts if not text.in_history)
        facts["answer_only"] = is_response and all(role_of(text) == "assistant" for text in new)
        facts["messages"] = messages_of(record.texts, is_response)
    return identity.model_copy(update=facts)
