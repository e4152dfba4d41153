"""Calling one judge's backend within its limits."""

import asyncio
import time
from dataclasses import replace

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt
from tenacity import wait_random_exponential as backoff

from guardrail.config.judges import JudgeConfig, PanelConfig
from guardrail.judges.backends.base import (
    Backend,
    JudgeError,
    JudgeReply,
    OutageError,
    TransportError,
)
from guardrail.judges.capacity import Capacity
from guardrail.judges.formats.base import Prompt
from guardrail.judges.limits import Breaker, Budget

_LONGEST_PAUSE_SECONDS = 300
_CHARACTERS_A_TOKEN = 4


class JudgeClient:
    """Calls one judge's backend, with retries, a circuit breaker, a budget and a limit on load."""

    def __init__(self, config: JudgeConfig, panel: PanelConfig, backend: Backend) -> None:
        self._config = config
        self._panel = panel
        self._backend = backend
        self._capacity = Capacity(config.max_concurrent, panel.deadline_ms / 1000)
        self._breaker = Breaker(panel.breaker_failures, panel.breaker_seconds)
        self._paused_until = 0.0
        self._last_price = 0.0

    def has_room(self, backlog: int, patience: float) -> bool:
        """Whether another call behind `backlog` others could be answered in time.

        A judge that is down is not busy: its calls fail at once, and follow `on_error`.
        """
        return self._breaker.has_tripped or self._capacity.has_room(backlog, patience)

    async def call(self, prompt: Prompt, deadline: float, budget: Budget) -> JudgeReply:
        """Ask the judge, and return its reply with the price. `deadline` is on the loop's clock."""
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TransportError),
            stop=stop_after_attempt(self._panel.retries + 1),
            wait=backoff(multiplier=0.1, max=2),
            reraise=True,
        )
        loop = asyncio.get_running_loop()
        async with self._capacity.slot(deadline):
            self._breaker.refuse_if_open()
            started = loop.time()
            try:
                reply: JudgeReply = await retrying(self._attempt, prompt, deadline, budget)
            except OutageError:
                self._breaker.record(in_service=False)
                raise
            except asyncio.CancelledError:
                # It hung only if it had most of the deadline, and was not merely unneeded.
                reached_deadline = loop.time() >= deadline - 0.002
                had_most_of_it = deadline - started > self._panel.deadline_ms / 2000
                if reached_deadline and had_most_of_it:
                    self._breaker.record(in_service=False)
                raise
        self._breaker.record(in_service=True)
        return reply

    async def _attempt(self, prompt: Prompt, deadline: float, budget: Budget) -> JudgeReply:
        if (pause := self._paused_until - time.monotonic()) > 0:
            if asyncio.get_running_loop().time() + pause >= deadline:
                raise JudgeError("rate_limited")
            await asyncio.sleep(pause)
        tokens = sum(len(str(m["content"])) for m in prompt.messages) // _CHARACTERS_A_TOKEN
        estimate = self._config.price(tokens, 1) if self._config.is_priced else self._last_price
        settle = await budget.reserve(estimate)
        try:
            reply = await self._backend.complete(prompt)
        except OutageError as error:
            settle(0)
            if isinstance(error, TransportError) and error.retry_after:
                self._paused_until = time.monotonic() + min(
                    error.retry_after, _LONGEST_PAUSE_SECONDS
                )
            raise
        if self._config.is_priced:  # a server that reports no usage is charged the estimate
            price = self._config.price(reply.input_tokens, reply.output_tokens) or estimate
        else:
            price = reply.usd or 0.0
            self._last_price = price
        settle(price)
        return replace(reply, usd=price)
