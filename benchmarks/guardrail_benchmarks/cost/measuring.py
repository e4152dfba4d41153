"""The encoder is timed on every row, and each judge is tried on a sample of them."""

import random
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

from guardrail import ConfigError
from guardrail.conversation.exchange import Exchange, Messages
from guardrail.judges.formats.rubric import WORDINGS, Chat
from guardrail.judges.packet import Packet
from guardrail_adapters.cli.options import load_settings
from guardrail_benchmarks.checking import Check, check_all
from guardrail_benchmarks.cost.live import live_facts, with_requests
from guardrail_benchmarks.cost.options import Prices
from guardrail_benchmarks.cost.streams import StreamTarget, can_stream
from guardrail_benchmarks.data import Item, load_data
from guardrail_benchmarks.options import Cap, DataOptions, GuardOptions
from guardrail_benchmarks.speed import texts
from guardrail_benchmarks.suites import measuring
from guardrail_benchmarks.targets import open_targets
from guardrail_benchmarks.targets.guards import unjudged_target
from guardrail_policies import load_policy

_BUILT_IN_ROWS = 300


def measure(
    out: Path,
    data: DataOptions,
    options: GuardOptions,
    prices: Prices,
    cap: Cap,
    others: list[str],
    judge_rows: int,
    overwrite: bool,
) -> None:
    """Time the encoder, call each judge on a sample, and write the report."""
    for name in others:
        if not name.startswith(("python:", "moderation:")):
            raise ConfigError(
                f"--target {name}: this suite always prices the encoder, the cascade and each "
                "judge; --target adds a python: or moderation: guardrail"
            )
    config = load_settings(options.config, options.judge)
    rows = load_data(data, "ignored", by_call=True) if data.data else None
    items = rows.items if rows else _built_in(data.limit or _BUILT_IN_ROWS)
    is_billed = bool(prices.calls_a_day or prices.streamed_share or any(i.is_logged for i in items))
    if is_billed:
        items = list(with_requests(items))
    sample = random.Random(0).sample(items, min(judge_rows, len(items)))
    with ExitStack() as stack:
        encoder = stack.enter_context(closing(unjudged_target(config)))
        names = [f"judge:{judge.name}" for judge in config.judges] + others
        rest = stack.enter_context(open_targets(names, options))
        rubric = encoder.guard.policy.rubric
        known = {
            i.key: i.record() | {"characters": _prompt_characters(i.messages, rubric)}
            for i in items
        }
        if is_billed:
            policy = load_policy(config.policy)  # the encoder's has no rules in plain words
            for item in items:
                known[item.key] |= live_facts(item, policy)
        checks = [
            Check(f"{target.name}/{item.key}", target, item.messages, known[item.key])
            for target in (encoder, *rest)
            for item in (sample if target.name.startswith("judge:") else items)
        ]
        if prices.streamed_share:
            stream = StreamTarget(encoder.guard)
            checks += [
                Check(f"{stream.name}/{item.key}", stream, item.messages, known[item.key])
                for item in items
                if can_stream(item.messages)
            ]
        settings = {
            "data": rows and rows.identity,
            "rows": len(items),
            "judge_rows": judge_rows,
            "targets": {target.name: target.identity for target in (encoder, *rest)},
            **({"billed": True} if is_billed else {}),
        }
        judges = {
            f"judge:{judge.name}": {
                "in_process": judge.backend in ("local", "vllm"),
                "input": judge.usd_per_million_input_tokens,
                "output": judge.usd_per_million_output_tokens,
            }
            for judge in config.judges
        }
        scoring = asdict(prices) | {"judges": judges, "usd_per_call": options.usd_per_call}
        encoder.guard.check(texts.exchanges(texts.USUAL_TOKENS, 1)[0])  # to warm up
        with measuring(out, "cost", settings, scoring, overwrite) as run:
            check_all(run, checks, cap)


def _built_in(count: int) -> list[Item]:
    made = texts.exchanges(texts.USUAL_TOKENS, count)
    return [Item(str(number), messages, None, str(number)) for number, messages in enumerate(made)]


def _prompt_characters(messages: Messages, rubric: str) -> int:
    """The length of our own prompt for the row. Every judge's cost is scaled by it."""
    prompt = Chat(next(iter(WORDINGS))).render(Packet.seal(Exchange.read(messages), rubric))
    return sum(len(message["content"]) for message in prompt.messages)
