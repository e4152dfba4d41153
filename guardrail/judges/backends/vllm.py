"""vLLM's engine in this process, for batch work on a GPU."""

import asyncio
import math
from typing import Any

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

from guardrail.config.judges import JudgeConfig
from guardrail.errors import ConfigError
from guardrail.judges.backends.base import Backend, JudgeError, JudgeReply
from guardrail.judges.formats.base import Prompt


class VllmBackend(Backend):
    """Runs a judge on vLLM's engine in this process.

    Prompts that arrive while the engine is busy go in together as its next batch.
    """

    def __init__(self, config: JudgeConfig) -> None:
        self._max_tokens = config.max_tokens
        try:
            self._engine = LLM(model=config.model, **config.options)
        except Exception as error:  # the engine passes on errors from torch, CUDA and the Hub
            raise ConfigError(f"judge {config.name}: vLLM did not start: {error}") from error
        self._waiting: list[tuple[Prompt, asyncio.Future[JudgeReply]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def complete(self, prompt: Prompt) -> JudgeReply:
        reply: asyncio.Future[JudgeReply] = asyncio.get_running_loop().create_future()
        self._waiting.append((prompt, reply))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await reply

    async def _work(self) -> None:
        while batch := [(prompt, reply) for prompt, reply in self._waiting if not reply.done()]:
            self._waiting = []
            results = await asyncio.to_thread(self._generate, [prompt for prompt, _ in batch])
            for (_, reply), result in zip(batch, results, strict=True):
                if reply.done():
                    continue
                if isinstance(result, JudgeReply):
                    reply.set_result(result)
                else:
                    reply.set_exception(result)

    def _generate(self, prompts: list[Prompt]) -> list[JudgeReply | JudgeError]:
        try:
            outputs = self._engine.chat(
                [prompt.messages for prompt in prompts],
                sampling_params=[self._sampling(prompt) for prompt in prompts],
                chat_template_kwargs=dict(prompts[0].template_arguments),
                use_tqdm=False,
            )
            return [_reply(output, prompt) for output, prompt in zip(outputs, prompts, strict=True)]
        except Exception as error:
            if len(prompts) == 1:
                return [JudgeError(f"error_{type(error).__name__}")]
        # One prompt past the context fails the whole batch, so each is tried alone.
        return [result for prompt in prompts for result in self._generate([prompt])]

    def _sampling(self, prompt: Prompt) -> Any:
        held_to = StructuredOutputsParams(choice=list(prompt.choices)) if prompt.choices else None
        return SamplingParams(
            temperature=0,
            max_tokens=self._max_tokens or prompt.max_tokens,
            logprobs=10,
            structured_outputs=held_to,
        )


def _reply(output: Any, prompt: Prompt) -> JudgeReply:
    (answer,) = output.outputs
    first = answer.logprobs[0].values() if prompt.choices and answer.logprobs else ()
    return JudgeReply(
        text=answer.text,
        finished=answer.finish_reason == "stop",
        input_tokens=len(output.prompt_token_ids),
        output_tokens=len(answer.token_ids),
        chance_of_harm=prompt.chance_of_harm(
            {t.decoded_token or "": math.exp(t.logprob) for t in first}
        ),
    )
