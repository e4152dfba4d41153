"""What is valid in a policy but probably not meant."""

from collections.abc import Iterator

from guardrail_policies.evaluation import harm_rules_for
from guardrail_policies.schema import Policy


def cautions(policy: Policy) -> Iterator[str]:
    """A warning for each setting or rule that protects less than it may seem to."""
    if policy.mode == "shadow":
        yield "the whole policy is in shadow mode, so it changes no traffic"
    elif watched := [rule.id for rule in policy.rules if rule.mode == "shadow"]:
        yield f"in shadow mode, and so not enforced: {', '.join(watched)}"
    if not any(rule.action == "block" for rule in harm_rules_for(policy.rules, ["response"])):
        yield "no rule blocks a response that the models find harmful; add `extends: default`"
    if policy.on_error == "allow":
        yield "with `on_error: allow`, text passes unmarked when a model or a detector fails"
    for rule in policy.rules:
        if rule.action == "allow":
            yield f"the rule {rule.id} exempts nothing, since the strictest action wins"


def rules_that_cannot_fire(policy: Policy, has_encoder: bool, judges: int) -> Iterator[str]:
    """Rules that these models can never satisfy.

    They still load, since policies of format 1 could hold them. A guard with no encoder or no
    judges has chosen to do without, and the presets have rules for both.
    """
    for rule in policy.rules:
        match = rule.match
        if judges and match.votes and match.votes > judges:
            yield f"the rule {rule.id} can never fire: it needs {match.votes} votes of {judges}"
        is_on_score = match.score is not None and match.is_about_harm and not match.category
        if is_on_score and not has_encoder:
            yield f"the rule {rule.id} can never fire: it needs the score of an encoder"
