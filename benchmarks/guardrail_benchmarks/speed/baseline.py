"""The baseline for speed: stock ModernBERT-base in a transformers pipeline."""

import asyncio
from collections.abc import Sequence

from guardrail._runtime.cores import default_threads
from guardrail._runtime.extras import needs_extra
from guardrail.conversation.exchange import Exchange, Messages
from guardrail_benchmarks.run import Record
from guardrail_benchmarks.speed.load import Sample, closed_loop

MODEL = "answerdotai/ModernBERT-base"
_MOST_CHECKS = 100


def transformers_pipeline(conversations: Sequence[Messages], threads: int | None) -> Record:
    """Time the pipeline on the first 100 conversations, one at a time."""
    with needs_extra("local", "--part baseline"):
        import torch
        from transformers import pipeline

    torch.set_num_threads(threads or default_threads())
    classify = pipeline("text-classification", model=MODEL, device="cpu", truncation=True)
    pairs = [_input(Exchange.read(messages)) for messages in conversations[:_MOST_CHECKS]]

    async def check(pair: dict[str, str]) -> Sample:
        classify(pair)  # type: ignore[call-overload, unused-ignore]
        return {}

    asyncio.run(closed_loop(check, pairs[:3], 1))
    return {"model": MODEL, "samples": asyncio.run(closed_loop(check, pairs, 1))}


def _input(exchange: Exchange) -> dict[str, str]:
    """An answer is read with its request. Any other message is read alone, as we read it."""
    text = exchange.messages[-1].text()
    if exchange.is_response:
        return {"text": exchange.context.request, "text_pair": text}
    return {"text": text}
