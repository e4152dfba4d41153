"""What a policy file may say."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection
from typing import Any, Literal

from pydantic import Field, TypeAdapter, field_validator, model_validator

from guardrail_policies.conditions import Condition, Name, OneOrMore
from guardrail_policies.evidence import Action, Record, Sensitivity, Signal, Stage
from guardrail_policies.known_safe import KnownSafe
from guardrail_policies.languages import Wording

Mode = Literal["enforce", "shadow"]
RuleStage = Literal[
    "request", "system", "user", "tool_result", "response", "tool_call", "reasoning"
]

TOOLS_RULE = "allowed-tools"
ERROR_RULE = "on-error"
BLOCKED_TURN_RULE = "blocked-turn"
SIGNAL_STAGES: dict[Signal, tuple[Stage, ...]] = {
    "injection": ("request", "tool_result"),
    "self_harm": ("request",),
}
_SENSITIVITY: TypeAdapter[Sensitivity] = TypeAdapter(Sensitivity)
_MOST_KNOWN_SAFE = 1_000
_REQUEST_STAGES = ("request", "system", "tool_result")
_PLAIN_REPLACEMENT = "[redacted]"
_CUT_PASSAGE = "[passage removed]"
_WRITTEN_BY_MODEL: tuple[Stage, ...] = ("response", "reasoning", "tool_call", "hosted_call")
# A topic rule reads these only if it names them, since they are seldom about the conversation's.
_ASIDES: dict[Stage, RuleStage] = {
    "system": "system",
    "tool_result": "tool_result",
    "hosted_result": "tool_result",
    "reasoning": "reasoning",
    "tool_call": "tool_call",
    "hosted_call": "tool_call",
}
_COVERED_BY: dict[Stage, set[RuleStage]] = {
    "request": {"request", "user"},
    "system": {"request", "system"},
    "settings": {"request"},
    "credential": {"request", "user", "tool_result"},
    "tool_result": {"request", "tool_result"},
    "response": {"response"},
    "reasoning": {"response", "reasoning"},
    "tool_call": {"response", "tool_call"},
    "hosted_call": {"response", "tool_call"},
    # It is a tool's result, and it reaches the client in the response.
    "hosted_result": {"request", "tool_result", "response"},
}


class Rule(Record):
    """One rule of a policy: what to match, at which stages, and the action to take."""

    id: Name
    match: Condition
    action: Action
    stage: OneOrMore[RuleStage] = ("request", "response")
    refusal: Wording | None = None
    message: Wording | None = None
    """Added to the answer when the rule holds, whatever the action."""
    replacement: str = _PLAIN_REPLACEMENT
    in_tool_call: Literal["redact", "block"] | None = None
    """What a redaction does to a tool call. By default a secret blocks it, and the rest redact."""
    mode: Mode = "enforce"
    optional: bool = False
    """A guard whose encoder lacks the rule's signal still starts, and the rule never holds."""

    @model_validator(mode="after")
    def _usable(self) -> "Rule":
        match = self.match
        if self.action == "redact" and not (match.reads_text or match.signal == "injection"):
            raise ValueError(
                "only a pattern, words, pii, secret, url, leak, detector or injection rule has "
                "text to redact"
            )
        if self.optional and self.signal is None:
            raise ValueError("optional needs a rule on a signal")
        if self.in_tool_call and self.action != "redact":
            raise ValueError("in_tool_call needs `action: redact`")
        if self.id in (TOOLS_RULE, ERROR_RULE, BLOCKED_TURN_RULE):
            raise ValueError(f"the id {self.id!r} is reserved")
        signal = self.match.signal
        if signal and not any(map(self.covers, SIGNAL_STAGES[signal])):
            raise ValueError(
                f"{signal} is scored at stage {' or '.join(SIGNAL_STAGES[signal])} only"
            )
        if (match.leak or match.reads_structure) and not any(map(self.covers, _WRITTEN_BY_MODEL)):
            wanted = "`response` or `tool_call`" if match.tool or match.leak else "`response`"
            raise ValueError(f"it tests what the model writes, so its stage must be {wanted}")
        return self

    @property
    def signal(self) -> Signal | None:
        """The signal that the encoder must give for this rule, if any."""
        return (self.match.after or self.match).signal

    @property
    def detector(self) -> str | None:
        """The user's detector that this rule needs, if any."""
        return (self.match.after or self.match).detector

    @property
    def cuts_passages(self) -> bool:
        """Whether it redacts the places of a signal."""
        return self.action == "redact" and self.match.signal is not None

    @property
    def mask(self) -> str:
        """What stands in the place of a match. A cut passage can be told from other redactions."""
        is_plain = self.replacement == _PLAIN_REPLACEMENT
        return _CUT_PASSAGE if self.cuts_passages and is_plain else self.replacement

    def covers(self, stage: Stage) -> bool:
        """Whether the rule applies to parts of this stage."""
        match = self.match
        if match.signal and stage == "hosted_result":
            stage = "tool_result"
        if not _can_test(match, stage):
            return False
        if stage in _ASIDES and match.examples:
            return _ASIDES[stage] in self.stage
        if stage == "credential" and self.match.secret:
            return False
        if stage == "system" and self.action == "block":
            # The operator's prompt is in every request, so a match there would block everyone.
            return "system" in self.stage
        return not _COVERED_BY[stage].isdisjoint(self.stage)

    @property
    def removes_text(self) -> bool:
        """Whether what it matches is kept from going on."""
        return self.action in ("redact", "block")

    @property
    def refuses_tool_calls(self) -> bool:
        """Whether a match in a tool call's arguments blocks, where it would otherwise redact."""
        default = "block" if self.match.secret else "redact"
        return (self.in_tool_call or default) == "block"


def _can_test(match: Condition, stage: Stage) -> bool:
    if match.signal:
        return stage in SIGNAL_STAGES[match.signal]
    if match.leak:
        return stage in _WRITTEN_BY_MODEL
    if match.tool:
        return stage == "tool_call"
    return match.json_schema is None or stage == "response"


class Routing(Record):
    """Which checks the encoder passes on to the judges."""

    multi_turn: Literal["always", "suspicious", "never"] = "always"
    low_agreement: bool = True
    uncertain: bool = True
    unfamiliar: bool = True


class Sensitivities(Record):
    """A sensitivity for each direction."""

    request: Sensitivity = "normal"
    response: Sensitivity = "normal"


class Policy(Record):
    """The rules and settings that turn evidence into a decision.

    Whatever it extends is already merged in. Make one with `load_policy`.

    Example:
        policy = load_policy("policy.yaml")
        print([rule.id for rule in policy.rules])
        guard = Guard(policy=policy)
    """

    version: Literal[1] = 1
    mode: Mode = "enforce"
    refusal: Wording = "Sorry, I can't help with that."
    on_error: Literal["allow", "flag", "block"] = "block"
    sensitivity: Sensitivity | Sensitivities = "normal"
    routing: Routing = Routing()
    streaming: Literal["segments", "eager", "hold"] = "segments"
    report_in_stream: bool = False
    rubric: str = ""
    known_safe: tuple[KnownSafe, ...] = Field(default=(), max_length=_MOST_KNOWN_SAFE)
    allowed_tools: tuple[str, ...] | None = None
    rules: tuple[Rule, ...] = ()

    @field_validator("sensitivity", mode="wrap")
    @classmethod
    def _one_form(cls, value: Any, _: Any) -> Sensitivity | Sensitivities:
        # As a union, a mistake would be reported once for each form.
        if isinstance(value, dict | Sensitivities):
            return Sensitivities.model_validate(value)
        return _SENSITIVITY.validate_python(value)

    @field_validator("rules")
    @classmethod
    def _ids_differ(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        for name, count in Counter(rule.id for rule in rules).items():
            if count > 1:
                raise ValueError(f"{count} rules have the id {name!r}")
        return rules

    @property
    def enforced_rules(self) -> tuple[Rule, ...]:
        """The rules that are not in shadow mode. There are none if the whole policy is."""
        if self.mode != "enforce":
            return ()
        return tuple(rule for rule in self.rules if rule.mode == "enforce")

    @property
    def has_shadow(self) -> bool:
        """Whether the policy, or any of its rules, is in shadow mode."""
        return self.mode == "shadow" or any(rule.mode == "shadow" for rule in self.rules)

    @property
    def lowest_cut_score(self) -> float:
        """The lowest `score` from which a rule cuts a passage, or 1 if none names one."""
        scores = (rule.match.score for rule in self.rules if rule.cuts_passages)
        return min((score for score in scores if score is not None), default=1.0)

    @property
    def languages(self) -> set[str]:
        """Those in which some refusal or message is given."""
        texts = [
            self.refusal,
            *(own for rule in self.rules for own in (rule.refusal, rule.message)),
        ]
        return {code for own in texts if isinstance(own, dict) for code in own}

    def sensitivity_at(self, stage: Stage) -> Sensitivity:
        """The sensitivity for parts of this stage."""
        if isinstance(self.sensitivity, str):
            return self.sensitivity
        return self.sensitivity.request if stage in _REQUEST_STAGES else self.sensitivity.response

    def signals_at(self, stage: Stage) -> tuple[Signal, ...]:
        """The signals that some rule needs for parts of this stage."""
        named = {r.match.signal for r in self.rules if r.match.signal and r.covers(stage)}
        return tuple(sorted(named))

    def for_signals(self, given: Collection[Signal]) -> "Policy":
        """The policy without its optional rules on any other signal."""
        rules = tuple(rule for rule in self.rules if not rule.optional or rule.signal in given)
        return self if len(rules) == len(self.rules) else self.model_copy(update={"rules": rules})

    def without_shadow(self) -> "Policy":
        """A copy in which everything is enforced."""
        rules = tuple(rule.model_copy(update={"mode": "enforce"}) for rule in self.rules)
        return self.model_copy(update={"mode": "enforce", "rules": rules})

    def digest(self) -> str:
        """A hash that identifies the policy, whatever the order of its rules.

        Defaults are left out, so that a setting added in a later release changes no digest.
        """
        content = self.model_dump(mode="json", exclude_defaults=True)
        content["rules"] = sorted(content.get("rules", []), key=lambda rule: rule["id"])
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class PolicyFile(Policy):
    """A policy as it is written in a file, before what it extends is merged in."""

    extends: str = ""
    disable: tuple[str, ...] = ()
    """Ids of inherited rules to drop."""

    @field_validator("extends", mode="before")
    @classmethod
    def _not_blank(cls, value: Any) -> Any:
        # Taken as "nothing", a blank would drop every rule against harm in silence.
        if not value:
            raise ValueError("is empty; name a preset or a file, or leave the key out")
        return value
