"""Beginning a call, in the mode that its policy has."""

from dataclasses import replace

from opentelemetry.context import get_current

from guardrail.cascade.cascade import Cascade
from guardrail.cascade.context import CallContext
from guardrail.cascade.state import new_id
from guardrail_adapters.traffic.call import Call, OnDecision
from guardrail_adapters.traffic.http import BodyGuard
from guardrail_adapters.traffic.shadow import PassingBody, ShadowCall
from guardrail_adapters.wire.base import Format


def begin_call(
    cascade: Cascade,
    wire: Format,
    as_error: bool = False,
    on_decision: OnDecision | None = None,
    caller: CallContext | None = None,
) -> Call:
    """Start a guarded call, or one that only watches if the policy is in shadow mode.

    The call keeps this cascade, and so its policy, to its end.
    """
    context = replace(caller or CallContext(), call_id=new_id(), trace=get_current(), in_path=True)
    kind = ShadowCall if cascade.policy.mode == "shadow" else Call
    return kind(cascade, context, wire, as_error, on_decision)


def begin_body(call: Call) -> BodyGuard:
    """Make the object that takes in the bytes of this call's response."""
    return PassingBody(call) if isinstance(call, ShadowCall) else BodyGuard(call)
