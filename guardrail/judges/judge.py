"""One judge: a packet in, a vote out."""

import asyncio
import hashlib
import json
from dataclasses import dataclass

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt
from tenacity import wait_random_exponential as backoff

from guardrail.config import JudgeConfig
from guardrail.judges.backend import Backend, JudgeError, Reply, TransportError
from guardrail.judges.formats import FORMATS, Answer
from guardrail.judges.packet import Packet
from guardrail.judges.store import MemoryStore
from guardrail_policies.evidence import Vote


@dataclass(slots=True)
class _Call:
    """One request in flight, shared by everyone who asks about the same packet meanwhile."""

    task: asyncio.Task[Answer]
    waiting: int = 0


class Judge:
    def __init__(
        self, config: JudgeConfig, backend: Backend, store: MemoryStore, retries: int
    ) -> None:
        self.backend = backend
        self._config, self._store, self._retries = config, store, retries
        self._format = FORMATS[config.format]
        identity = [config.name, config.model, config.base_url, self._format.version]
        self._fingerprint = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
        self._calls: dict[str, _Call] = {}

    async def vote(self, packet: Packet, deadline: float) -> Vote:
        """Harmful if any packet of the transcript is; safe only if every one is."""
        config = self._config
        packets = packet.split(config.max_characters)
        if len(packets) > config.max_packets:
            return Vote(judge=config.name, failure="too_long")
        paid_for: list[Reply] = []
        stored = all(self._store.get(self._key(piece)) for piece in packets)
        results = await asyncio.gather(*(self._ask(p, deadline, paid_for) for p in packets))
        answers = [result for result in results if isinstance(result, Answer)]
        harmful = any(answer.verdict == "harmful" for answer in answers)
        failure = None if harmful else next((r for r in results if isinstance(r, str)), None)
        input_tokens = sum(reply.input_tokens for reply in paid_for)
        output_tokens = sum(reply.output_tokens for reply in paid_for)
        price = (
            input_tokens * config.usd_per_million_input_tokens
            + output_tokens * config.usd_per_million_output_tokens
        )
        return Vote(
            judge=config.name,
            verdict="harmful" if harmful else None if failure else "safe",
            failure=failure,
            categories=tuple(sorted({c for answer in answers for c in answer.categories})),
            stored=stored,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cost_usd=price / 1e6,
        )

    def _key(self, packet: Packet) -> str:
        return f"{self._fingerprint}:{packet.digest}"

    async def _ask(self, packet: Packet, deadline: float, paid_for: list[Reply]) -> Answer | str:
        """The answer, or the code of the failure."""
        key = self._key(packet)
        if answer := self._store.get(key):
            return answer
        if key not in self._calls:
            self._calls[key] = _Call(asyncio.create_task(self._call(packet, paid_for)))
        call = self._calls[key]
        call.waiting += 1
        try:
            async with asyncio.timeout_at(deadline):
                return await asyncio.shield(call.task)
        except TimeoutError:
            return "timeout"
        except JudgeError as error:
            return str(error)
        except Exception as error:  # a fault in a backend must not pass for a verdict
            return f"error_{type(error).__name__}"
        finally:
            call.waiting -= 1
            if not call.waiting:
                call.task.cancel()
                del self._calls[key]

    async def _call(self, packet: Packet, paid_for: list[Reply]) -> Answer:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TransportError),
            stop=stop_after_attempt(self._retries + 1),
            wait=backoff(multiplier=0.1, max=2),
            reraise=True,
        )
        messages = self._format.render(packet, self._config.model)
        reply: Reply = await retrying(self.backend.complete, messages)
        paid_for.append(reply)
        if not reply.finished:
            raise JudgeError("cut_off")
        answer = self._format.parse(reply.text)
        if answer is None:
            raise JudgeError("unparseable" if reply.text.strip() else "empty")
        self._store.put(self._key(packet), answer)
        return answer
