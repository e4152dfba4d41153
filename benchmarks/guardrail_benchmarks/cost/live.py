"""The checks that live traffic makes, where they differ from one check of each row."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from guardrail.conversation.exchange import Exchange
from guardrail_benchmarks.data import Item
from guardrail_policies import Policy
from guardrail_policies.evaluation import harm_rules_for, model_rules_for

_REQUEST = "-request"


def with_requests(items: Iterable[Item]) -> Iterator[Item]:
    """Each item, after a check of its request. A log holds the requests' checks already."""
    for item in items:
        if not item.is_logged and len(item.messages) > 1:
            request = item.messages[:-1]
            if Exchange.read(item.messages).is_response and not Exchange.read(request).is_response:
                yield replace(item, key=item.key + _REQUEST, messages=request, signals={})
        yield item


def live_facts(item: Item, policy: Policy) -> dict[str, Any]:
    """What the bill must know of a check, beyond how the encoder takes it on its own."""
    exchange = Exchange.read(item.messages)
    stages = [part.stage for part in exchange.judged()]
    # The judges see a long conversation once, with its answer, and not with its request as well.
    multi_turn = exchange.is_response and exchange.context.multi_turn
    if item.is_logged:  # the log also knows of turns that only the upstream holds
        multi_turn = item.fields.get("multi_turn", multi_turn)
    return {
        "call": f"call {item.id}" if item.is_logged else f"row {item.key.removesuffix(_REQUEST)}",
        "stage": "response" if exchange.is_response else "request",
        "may_be_judged": bool(harm_rules_for(policy.rules, stages)),
        "rubric_questions": sum(
            bool(rule.match.rubric) for rule in model_rules_for(policy.rules, stages)
        ),
        "multi_turn": multi_turn,
        "always_judged": multi_turn and policy.routing.multi_turn == "always",
    }
