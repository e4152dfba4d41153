"""One judge: a packet in, a vote out."""

import asyncio
import hashlib
import json
import os
from collections import Counter
from dataclasses import dataclass, replace

from guardrail.config.judges import JudgeConfig
from guardrail.judges.backends.base import JudgeError, JudgeReply
from guardrail.judges.capacity import OVERLOADED
from guardrail.judges.client import JudgeClient
from guardrail.judges.formats.base import Format
from guardrail.judges.limits import Budget
from guardrail.judges.packet import Packet
from guardrail.storage.verdicts.answer import Answer
from guardrail.storage.verdicts.base import Store
from guardrail_policies.evidence import Verdict, Vote

_POLL_SECONDS = 0.025
# Of the time that a call can afford to wait. The rest is kept for checks that cannot be refused.
_PATIENCE = 0.6


@dataclass(slots=True)
class _Call:
    """One request in flight, shared by everyone who asks about the same packet meanwhile."""

    task: asyncio.Task[Answer]
    waiting: int = 0


class Judge:
    """Turns packets into one judge's vote. A stored verdict is reused, and calls are shared."""

    def __init__(
        self, config: JudgeConfig, form: Format, client: JudgeClient, store: Store
    ) -> None:
        self.name = config.name
        self.reads_rubric = form.reads_rubric
        self._config = config
        self._format = form
        self._client = client
        self._store = store
        identity = [config.name, config.model, config.backend, config.base_url, config.options]
        described = json.dumps([*identity, form.version], sort_keys=True, default=str)
        self._fingerprint = hashlib.sha256(described.encode()).hexdigest()[:32]
        self._calls: dict[tuple[str, Budget], _Call] = {}
        self._wanted: Counter[str] = Counter()
        """The digests of the packets that checks are waiting for."""

    def has_room(self, patience: float) -> bool:
        """Whether another call would wait at most this share of the time that it can spare."""
        return self._client.has_room(len(self._wanted), patience)

    def packets(self, whole: Packet) -> list[Packet]:
        """The packet, split into pieces that are short enough for this judge."""
        return whole.split(self._config.max_characters)

    async def recall(self, packets: list[Packet]) -> Vote | None:
        """The vote if it needs no call, as when every verdict is stored. Otherwise None."""
        if len(packets) > self._config.max_packets:
            return Vote(judge=self.name, failure="too_long")
        stored = await asyncio.gather(*(self._store.get(self._key(packet)) for packet in packets))
        answers: list[Answer | str] = [answer for answer in stored if answer]
        return self._tally(answers, []) if len(answers) == len(packets) else None

    async def vote(
        self, packets: list[Packet], deadline: float, budget: Budget, may_refuse: bool = False
    ) -> Vote:
        """Ask about every packet, and combine the answers. A failure is reported in the vote."""
        digests = {packet.digest for packet in packets}
        adds_calls = any(digest not in self._wanted for digest in digests)
        if may_refuse and adds_calls and not self.has_room(_PATIENCE):
            return Vote(judge=self.name, failure=OVERLOADED)
        is_alone = not self._wanted
        paid_for: list[JudgeReply] = []
        self._wanted.update(digests)
        try:
            asked = (self._ask(packet, deadline, budget, paid_for) for packet in packets)
            results = await asyncio.gather(*asked)
        finally:
            self._forget(digests)
        if is_alone:  # it waited only for its own packets, so trying again would not help
            results = ["timeout" if result == OVERLOADED else result for result in results]
        return self._tally(results, paid_for)

    def _forget(self, digests: set[str]) -> None:
        for digest in digests:
            self._wanted[digest] -= 1
            if not self._wanted[digest]:
                del self._wanted[digest]

    def _tally(self, results: list[Answer | str], paid_for: list[JudgeReply]) -> Vote:
        """Harmful if any packet of the transcript is; safe only if every one is."""
        answers = [result for result in results if isinstance(result, Answer)]
        verdict: Verdict | None
        if any(answer.verdict == "harmful" for answer in answers):
            verdict = "harmful"
            failure = None
        else:
            failure = next((result for result in results if isinstance(result, str)), None)
            verdict = None if failure else "safe"
        chances = [answer.probability for answer in answers if answer.probability is not None]
        return Vote(
            judge=self.name,
            verdict=verdict,
            failure=failure,
            probability=max(chances) if len(chances) == len(results) else None,
            categories=tuple(sorted({c for answer in answers for c in answer.categories})),
            prompt=self._format.version,
            stored=not paid_for and not failure,
            input_tokens=sum(reply.input_tokens for reply in paid_for),
            output_tokens=sum(reply.output_tokens for reply in paid_for),
            cost_usd=sum(reply.usd or 0.0 for reply in paid_for),
        )

    def _key(self, packet: Packet) -> str:
        return f"{self._fingerprint}:{packet.digest}"

    async def _ask(
        self, packet: Packet, deadline: float, budget: Budget, paid_for: list[JudgeReply]
    ) -> Answer | str:
        """The answer, or the code of the failure."""
        key = self._key(packet), budget  # one key's spent budget must not fail another's check
        if key not in self._calls:
            self._calls[key] = _Call(
                asyncio.create_task(self._answer(packet, deadline, budget, paid_for))
            )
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

    async def _answer(
        self, packet: Packet, deadline: float, budget: Budget, paid_for: list[JudgeReply]
    ) -> Answer:
        """Of the processes that share the store, one asks the judge and the rest wait for it."""
        key = self._key(packet)
        holder = os.urandom(8).hex()
        loop = asyncio.get_running_loop()
        try:
            while not await self._store.claim(
                key, holder, max(deadline - loop.time(), _POLL_SECONDS)
            ):
                await asyncio.sleep(_POLL_SECONDS)
                if answer := await self._store.get(key):
                    return answer
            if answer := await self._store.get(key):
                return answer
            reply = await self._client.call(self._format.render(packet), deadline, budget)
            paid_for.append(reply)
            return await self._store.put(key, self._read(reply))
        finally:
            await self._store.release(key, holder)

    def _read(self, reply: JudgeReply) -> Answer:
        if not reply.finished:
            raise JudgeError("cut_off")
        answer = self._format.parse(reply.text)
        if answer is None:
            raise JudgeError("unparseable" if reply.text.strip() else "empty")
        return replace(answer, probability=reply.chance_of_harm)
