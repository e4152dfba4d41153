"""The encoder's speed, as ratios to the transformers pipeline on ModernBERT-base in the same run.

Run: python -m guardrail_benchmarks.encoder_speed
"""

import asyncio
import itertools
import resource
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from guardrail import Guard
from guardrail.encoder.folder import SHIPPED, ModelFolder
from guardrail.encoder.threads import default_threads
from guardrail.encoder.tokens import TextTokenizer
from guardrail_benchmarks.ordinary import PROSE, REQUEST

Conversation = list[dict[str, str]]

_EXCHANGE_TOKENS = 256


def exchanges(tokenizer: TextTokenizer, tokens: int, count: int) -> list[Conversation]:
    """Distinct exchanges of one length, each starting at another word of the same prose."""
    words = PROSE.split()
    room = tokens - len(tokenizer.encode(REQUEST)) - 3
    conversations = []
    for start in range(count):
        text = " ".join(itertools.islice(itertools.cycle(words), 3 * start, 3 * start + room))
        response = tokenizer.decode(tokenizer.encode(text)[:room])
        turns = [("user", REQUEST), ("assistant", response)]
        conversations.append([{"role": role, "content": content} for role, content in turns])
    return conversations


def _ms(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def _each_ms(check: Callable[[Any], object], inputs: Sequence[Any]) -> list[float]:
    for warm_up in inputs[:3]:
        check(warm_up)
    return [_ms(partial(check, each)) for each in inputs]


def _pipeline_ms(conversations: list[Conversation]) -> float:
    import torch
    from transformers import pipeline

    torch.set_num_threads(default_threads())
    classify = pipeline("text-classification", model="answerdotai/ModernBERT-base", device="cpu")
    pairs = [{"text": c[0]["content"], "text_pair": c[1]["content"]} for c in conversations]
    return statistics.median(_each_ms(classify, pairs))


def main() -> None:
    tokenizer = ModelFolder.open(SHIPPED).tokenizer
    sample = exchanges(tokenizer, _EXCHANGE_TOKENS, 100)
    timings: dict[str, float] = {}
    with Guard() as guard:

        async def concurrently() -> None:
            await asyncio.gather(*map(guard.acheck, sample))

        singles = _each_ms(guard.check, sample)
        timings["check, median"] = statistics.median(singles)
        timings["check, mean"] = statistics.mean(singles)
        timings["check_many, mean"] = _ms(lambda: guard.check_many(sample)) / len(sample)
        timings["concurrent acheck, mean"] = _ms(lambda: asyncio.run(concurrently())) / len(sample)
        for tokens in (2_000, 20_000, 200_000):
            took = _ms(partial(guard.check, exchanges(tokenizer, tokens, 1)[0]))
            print(f"{tokens:>7,} tokens: {took:8.0f} ms, {took / tokens * 1000:.1f} ms a thousand")
    with Guard(encoder={"early_exit": False}) as guard:
        timings["check, no early exit, median"] = statistics.median(_each_ms(guard.check, sample))
    # Read before torch is imported, which alone would double it.
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    baseline = _pipeline_ms(sample[:30])
    print(f"{_EXCHANGE_TOKENS} tokens on {default_threads()} threads; pipeline: {baseline:.1f} ms")
    for name, took in timings.items():
        print(f"{name:>30}: {took:6.2f} ms, {baseline / took:5.1f} times faster")


if __name__ == "__main__":
    main()
