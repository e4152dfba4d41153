"""The proxy under test, in a process of its own."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from guardrail.config.guard import Config
from guardrail_adapters.proxy.child import ChildProxy, child_proxy
from guardrail_benchmarks.targets.guards import without_rubrics
from guardrail_policies import Policy


def served(
    settings: Config,
    policy: Policy,
    upstream: str,
    workers: int,
    judges: Sequence[Mapping[str, str]] = (),
) -> AbstractContextManager[ChildProxy]:
    """Start a proxy with the user's policy, detectors and encoder.

    It has none of their judges, keys, store or audit log.
    """
    config = settings.model_dump(
        mode="json", include={"encoder", "detectors"}, exclude_defaults=True
    )
    config["judges"] = list(judges)
    config["proxy"] = {
        "upstreams": [{"url": upstream}],
        "request_check": settings.proxy.request_check,
        "drain_seconds": 1,
    }
    rules = {"rules": [], **without_rubrics(policy).model_dump(mode="json", exclude_defaults=True)}
    return child_proxy(config, rules, workers)
