"""The ways in: client wrappers, the proxy, integrations and the command line."""

from guardrail_adapters.clients.decorator import guarded
from guardrail_adapters.clients.settings import BlockedError, last_decision
from guardrail_adapters.clients.wrap import wrap

__all__ = ["BlockedError", "guarded", "last_decision", "wrap"]
