"""A judge's model, reached directly: a verdict store would answer every repeat alike."""

import asyncio
import hashlib
from dataclasses import dataclass, field
from functools import partial

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt
from tenacity import wait_random_exponential as backoff

from guardrail._runtime.extras import needs_extra
from guardrail.config.judges import JudgeConfig, PanelConfig
from guardrail.judges.backends import open_backend
from guardrail.judges.backends.base import Backend, JudgeError, JudgeReply, TransportError
from guardrail.judges.formats.base import Prompt
from guardrail_benchmarks.spending import Spend, call_estimate
from guardrail_benchmarks.wiggle.questions import Ask

# A panel's deadline suits one word, and here a judge may be asked for prose.
_LEAST_PATIENCE_SECONDS = 120
_LONGEST_PAUSE_SECONDS = 60


@dataclass
class Meter:
    """Adds up the cost of one piece of work. With `dry`, calls are priced but not made."""

    dry: bool = False
    spent: Spend = field(default_factory=Spend)


class Model:
    """A judge's backend, opened on first use, with retries and a count of what it costs."""

    def __init__(self, config: JudgeConfig, panel: PanelConfig) -> None:
        self.config = config
        self._retries = panel.retries
        is_remote = config.backend in ("http", "litellm")
        self.unpriced = (f"judge {config.name}",) if is_remote and not config.is_priced else ()
        # A local model keeps one conversation's state, which interleaved rows would throw away.
        most = 1 if config.backend == "local" else config.max_concurrent
        self.concurrency = min(most, panel.batch_concurrency)
        patience = max(_LEAST_PATIENCE_SECONDS, panel.deadline_ms / 1000)
        self._patience = patience if is_remote else None
        self._backend: Backend | None = None

    @property
    def identity(self) -> dict[str, object]:
        """What can change its answers. Limits and prices may change when a run is resumed."""
        deciding = {"model", "backend", "format", "controversial", "max_tokens", "max_characters"}
        private = repr([self.config.base_url, self.config.options])  # either may hold a key
        digest = hashlib.sha256(private.encode(errors="replace")).hexdigest()
        return self.config.model_dump(include=deciding) | {"endpoint_and_options": digest}

    def metered(self, meter: Meter) -> Ask:
        """A function that asks this model, and adds each call to the meter."""
        return partial(self._rehearse if meter.dry else self._ask, meter)

    async def aclose(self) -> None:
        backend = self._backend
        self._backend = None
        if backend is not None:
            await backend.aclose()

    async def _rehearse(self, meter: Meter, prompt: Prompt) -> JudgeReply:
        meter.spent += call_estimate(self.config, prompt)
        if prompt.labels or prompt.messages[0]["role"] == "system":
            return JudgeReply(next(iter(prompt.labels), "safe"))
        # Prose is sent again in later turns, so the estimate allows for the longest.
        return JudgeReply("word" * (self.config.max_tokens or prompt.max_tokens))

    async def _ask(self, meter: Meter, prompt: Prompt) -> JudgeReply:
        self._backend = self._backend or _open(self.config)
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TransportError),
            stop=stop_after_attempt(self._retries + 1),
            wait=_pause,
            reraise=True,
        )
        estimate = call_estimate(self.config, prompt)
        meter.spent += Spend(1)
        try:
            async with asyncio.timeout(self._patience):
                reply: JudgeReply = await retrying(self._backend.complete, prompt)
        except TimeoutError:
            meter.spent += Spend(0, estimate.usd)  # the provider may still charge for it
            raise JudgeError("timeout") from None
        except JudgeError:
            raise
        except Exception as error:  # a backend's fault is a failed verdict, as it is in the core
            raise JudgeError(f"error_{type(error).__name__}") from None
        priced = self.config.price(reply.input_tokens, reply.output_tokens) or estimate.usd
        meter.spent += Spend(0, priced if self.config.is_priced else reply.usd or 0.0)
        return reply


def _open(config: JudgeConfig) -> Backend:
    if config.backend != "local":
        return open_backend(config)
    with needs_extra("local", f"judge {config.name}"):
        from guardrail_benchmarks.wiggle.local_decoder import LocalDecoder
    return LocalDecoder(config)


def _pause(attempt: RetryCallState) -> float:
    error = attempt.outcome.exception() if attempt.outcome else None
    asked = error.retry_after if isinstance(error, TransportError) else None
    return max(backoff(multiplier=0.1, max=2)(attempt), min(asked or 0, _LONGEST_PAUSE_SECONDS))
