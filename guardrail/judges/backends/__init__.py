"""The ways to reach a judge. Each is imported only when a judge uses it."""

from guardrail._runtime.extras import needs_extra
from guardrail.config.judges import JudgeConfig
from guardrail.judges.backends.base import Backend


def open_backend(config: JudgeConfig) -> Backend:
    """Create the backend that a judge's config names."""
    with needs_extra(config.backend, f"judge {config.name}"):
        if config.backend == "litellm":
            from guardrail.judges.backends.litellm import LiteLlmBackend

            return LiteLlmBackend(config)
        if config.backend == "local":
            from guardrail.judges.backends.local import LocalBackend

            return LocalBackend(config)
        if config.backend == "vllm":
            from guardrail.judges.backends.vllm import VllmBackend

            return VllmBackend(config)
    from guardrail.judges.backends.http import HttpBackend

    return HttpBackend(config)
