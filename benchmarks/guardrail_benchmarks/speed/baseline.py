"""The plain way to run an encoder, against which ours is given as a ratio."""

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
    with needs_extra("local", "--part baseline"):
        import torch
        from transformers import pipeline

    torch.set_num_threads(threads or default_threads())
    classify = pipeline("text-classification", model=MODEL, device="cpu", truncation=True)
    exchanges = map(Exchange.read, conversations[:_MOST_CHECKS])
    pairs = [{"text": e.context.request, "text_pair": e.messages[-1].text()} for e in exchanges]

    async def check(pair: dict[str, str]) -> Sample:
        classify(pair)  # type: ignore[call-overload, unused-ignore]
        return {}

    asyncio.run(closed_loop(check, pairs[:3], 1))
    return {"model": MODEL, "samples": asyncio.run(closed_loop(check, pairs, 1))}
