"""Adding a caller's policy to the operator's, so that no outcome can become looser."""

from guardrail_policies.evaluation import STRICTNESS
from guardrail_policies.evidence import Sensitivity, Stage
from guardrail_policies.schema import Policy, Sensitivities

_SENSITIVITY = ("low", "normal", "high")
_DIRECTIONS: tuple[Stage, ...] = ("request", "response")
_STREAMING = ("eager", "segments", "hold")


def tightened(base: Policy, extra: Policy) -> Policy:
    """The rules of both, and the stricter of each setting.

    Routing, the rubric and `known_safe` stay the base's, since each could overturn its verdict.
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
            "sensitivity": _stricter_sensitivity(base, extra),
            "streaming": max(base.streaming, extra.streaming, key=_STREAMING.index),
            "allowed_tools": tuple(sorted(set.intersection(*lists))) if lists else None,
        }
    )


def _stricter_sensitivity(base: Policy, extra: Policy) -> Sensitivity | Sensitivities:
    request, response = (
        max(base.sensitivity_at(stage), extra.sensitivity_at(stage), key=_SENSITIVITY.index)
        for stage in _DIRECTIONS
    )
    return request if request == response else Sensitivities(request=request, response=response)
