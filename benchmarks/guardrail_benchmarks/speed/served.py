"""The proxy under test, in a process of its own."""

from contextlib import AbstractContextManager

from guardrail.config.guard import Config
from guardrail_adapters.proxy.child import ChildProxy, child_proxy
from guardrail_policies import Policy


def served(
    settings: Config, policy: Policy, upstream: str, workers: int
) -> AbstractContextManager[ChildProxy]:
    """With the user's policy and encoder, and none of their judges, keys, store or audit log."""
    proxy = {"upstreams": [{"url": upstream}], "request_check": settings.proxy.request_check}
    encoder = settings.encoder.model_dump(mode="json", exclude_defaults=True)
    rules = {"rules": [], **policy.model_dump(mode="json", exclude_defaults=True)}
    return child_proxy({"encoder": encoder, "proxy": proxy | {"drain_seconds": 1}}, rules, workers)
