"""Adding a caller's policy to the operator's, so that no outcome can become looser."""

from guardrail_policies.evaluation import STRICTNESS
from guardrail_policies.schema import Policy

_SENSITIVITY = ("low", "normal", "high")
_STREAMING = ("eager", "segments", "hold")


def tightened(base: Policy, extra: Policy) -> Policy:
    """The rules of both, and the stricter of each setting.

    Routing and the rubric stay the base's: either could bring in judges who overturn its verdict.
    """
    if extra.mode == "shadow":
        return base
    if base.mode == "shadow":
        watched = tuple(rule.model_copy(update={"mode": "shadow"}) for rule in base.rules)
        base = base.model_copy(update={"mode": "enforce", "rules": watched, "allowed_tools": None})
    rules = {rule.id: rule for rule in base.rules}
    for rule in extra.enforced_rules:
        if rule not in base.rules:
            name = rule.id
            copies = 1
            while name in rules:
                copies += 1
                name = f"{rule.id[:90]}:{copies}"
            rules[name] = rule.model_copy(update={"id": name})
    lists = [set(own.allowed_tools) for own in (base, extra) if own.allowed_tools is not None]
    return base.model_copy(
        update={
            "rules": tuple(rules.values()),
            "on_error": max(base.on_error, extra.on_error, key=STRICTNESS.__getitem__),
            "sensitivity": max(base.sensitivity, extra.sensitivity, key=_SENSITIVITY.index),
            "streaming": max(base.streaming, extra.streaming, key=_STREAMING.index),
            "allowed_tools": tuple(sorted(set.intersection(*lists))) if lists else None,
        }
    )
