"""The encoder as a deployment of its own, and a proxy's way of reading from it."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Self

from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError
from ray.serve.handle import DeploymentHandle

from guardrail import OverloadedError
from guardrail.config.encoder import EncoderConfig
from guardrail.conversation.subject import Subject
from guardrail.encoder.loading import load_encoder
from guardrail.encoder.queue import EncoderError, EncoderQueue
from guardrail.encoder.scorer import Wanted
from guardrail_adapters.ray.resources import fitted
from guardrail_policies.evidence import Reading, Signal

Identity = tuple[str, str, tuple[Signal, ...]]
EncoderReply = list[Reading] | EncoderError | OverloadedError


class EncoderReplica:
    """A replica of the `encoder` deployment: one model, behind its queue."""

    def __init__(self, config: EncoderConfig) -> None:
        encoder = load_encoder(fitted(config))
        assert encoder is not None, "`encoder: none` has no deployment"
        self._queue = EncoderQueue(
            encoder, config.queue_characters, config.for_serving().queue_seconds
        )

    async def identity(self) -> Identity:
        """The model's name, its digest and the signals that it gives."""
        return self._queue.name, self._queue.digest, self._queue.signals

    async def score(self, digest: str, subjects: Sequence[Subject], wanted: Wanted) -> EncoderReply:
        """Score the subjects, if the model is still the one with this digest.

        Errors are returned, since Ray would log a raised one with any text that it quotes.
        """
        if digest != self._queue.digest:  # the decision would name a model that did not make it
            return EncoderError("the encoder deployment has changed its model")
        try:
            return await asyncio.wrap_future(self._queue.score(subjects, wanted))
        except (EncoderError, OverloadedError) as error:
            return type(error)(str(error))  # without its cause
        except Exception as error:
            return EncoderError(type(error).__name__)

    def __del__(self) -> None:
        if hasattr(self, "_queue"):
            self._queue.close()


class RemoteEncoder:
    """A `Scorer` that asks the `encoder` deployment.

    Any thread may call it, and its calls run on the loop that made it.
    """

    def __init__(self, handle: DeploymentHandle[Any], identity: Identity, seconds: float):
        self._handle = handle
        self.name, self.digest, self.signals = identity
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def connect(cls, handle: DeploymentHandle[Any], config: EncoderConfig) -> Self:
        """Ask the deployment which model it runs, and return a scorer for it."""
        return cls(handle, await handle.identity.remote(), config.timeout_ms / 1000)

    def score(self, subjects: Sequence[Subject], wanted: Wanted) -> Future[list[Reading]]:
        """Start to score the subjects, and return the future of their readings."""
        return asyncio.run_coroutine_threadsafe(self._score(subjects, wanted), self._loop)

    def close(self) -> None:
        """Do nothing, since the deployment is Serve's to stop."""

    async def _score(self, subjects: Sequence[Subject], wanted: Wanted) -> list[Reading]:
        arguments = self.digest, subjects, wanted
        try:
            try:
                reply = await self._while_alive(*arguments)
            except RayActorError:  # reading has no effects, so another replica may take over
                reply = await self._while_alive(*arguments)
        except BackPressureError:
            full = "the encoder deployment is at its max_queued_requests"
            if wanted.may_refuse:
                raise OverloadedError(f"{full}; try again shortly") from None
            raise EncoderError(full) from None
        except Exception as error:
            raise EncoderError(f"the encoder deployment failed ({type(error).__name__})") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def _while_alive(self, *arguments: Any) -> EncoderReply:
        """A long text may take any time, as in one process. Only silence is given up on.

        Serve itself would hold a call for as long as the deployment has no replica.
        """
        reading = asyncio.ensure_future(self._call("score", *arguments))
        try:
            while not (await asyncio.wait([reading], timeout=self._seconds / 2))[0]:
                try:
                    await asyncio.wait_for(self._call("identity"), self._seconds / 2)
                except Exception:
                    if not reading.done():
                        raise
            reply: EncoderReply = reading.result()
            return reply
        finally:
            reading.cancel()

    async def _call(self, method: str, *arguments: Any) -> Any:
        response = getattr(self._handle, method).remote(*arguments)
        try:
            return await response
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is not None and not task.cancelling():  # Ray's doing, so it is a failure
                raise ConnectionAbortedError from None
            response.cancel()
            raise
