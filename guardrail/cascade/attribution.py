"""Which parts the judges must see alone before their verdict can count for a rule.

A panel gives one verdict on all that is new. For a rule that covers only some of it, such as the
tool result beside a user's turn, a harmful verdict may be about the rest.
"""

from collections.abc import Sequence
from dataclasses import replace

from guardrail.conversation.exchange import Exchange
from guardrail_policies.evaluation import model_rules_for
from guardrail_policies.evidence import Stage
from guardrail_policies.schema import Policy


def narrower_views(policy: Policy, stages: Sequence[Stage]) -> list[tuple[Stage, ...]]:
    """The sets of stages, short of all of them, that some rule wants a verdict on."""
    rules = model_rules_for(policy.rules, stages)
    voted = [r for r in rules if r.match.verdict or r.match.votes or r.match.category]
    views = dict.fromkeys(tuple(filter(rule.covers, stages)) for rule in voted)
    return [view for view in views if len(view) < len(stages)]


def narrowed(exchange: Exchange, stages: Sequence[Stage]) -> Exchange:
    """The exchange without the judged parts of other stages."""
    others = {part.name for part in exchange.judged() if part.stage not in stages}
    messages = []
    for message in exchange.messages:
        kept = [part for part in message.parts if part.name not in others]
        if kept or not message.parts:
            messages.append(replace(message, parts=kept))
    return replace(exchange, messages=messages)
