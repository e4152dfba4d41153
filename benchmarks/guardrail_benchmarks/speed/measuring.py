"""The order of the speed suite's measurements."""

import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import typer

from guardrail import InputError
from guardrail.config.guard import Config
from guardrail.conversation.exchange import Messages
from guardrail_adapters.cli.options import load_settings
from guardrail_adapters.cli.terminal import ProgressBars
from guardrail_benchmarks.data import load_data
from guardrail_benchmarks.options import Cap, DataOptions, GuardOptions
from guardrail_benchmarks.run import Run
from guardrail_benchmarks.speed import baseline, in_process, memory, overload, proxy, soak, texts
from guardrail_benchmarks.speed.options import Part, SpeedOptions
from guardrail_benchmarks.spending import Spend, Spending
from guardrail_benchmarks.suites import measuring
from guardrail_benchmarks.targets import open_targets
from guardrail_policies import Policy, load_policy

_CHECKS = 100
_MOST_CHECKS = 10_000
_MOST_TOKENS = 500_000
_MOST_WORKERS = 64
_ONLY_IF_ASKED = (Part.baseline, Part.soak, Part.overload)


def measure(
    out: Path,
    data: DataOptions,
    options: GuardOptions,
    plan: SpeedOptions,
    cap: Cap,
    names: list[str] | None,
    overwrite: bool,
) -> None:
    """Make the measurements that the run's folder lacks, and write the report."""
    lengths = _numbers("--lengths", plan.lengths, texts.FEWEST_TOKENS, _MOST_TOKENS)
    workers = _numbers("--workers", plan.workers, 1, _MOST_WORKERS)
    if plan.litellm and not shutil.which(plan.litellm):
        raise InputError(f"--litellm: {plan.litellm} is not a program")
    if (count := data.limit or _CHECKS) > _MOST_CHECKS:
        raise InputError(f"--limit: this suite times at most {_MOST_CHECKS:,} checks at a time")
    names = names or ["cascade"]
    parts = _parts(plan.part, names)
    # A file's first rows are seldom like the rest, so the rows are always drawn at random.
    sampled = replace(data, limit=count, seed=data.seed or 0)
    rows = load_data(sampled, "ignored") if data.data else None
    conversations = [item.messages for item in rows.items] if rows else []
    random.Random(sampled.seed).shuffle(conversations)
    config = load_settings(options.config, options.judge)
    policy = load_policy(config.policy).without_shadow()
    with open_targets(names, options) as targets:
        settings = {
            "data": rows and rows.identity,
            "targets": {target.name: target.identity for target in targets},
            "checks": count,
            **asdict(plan),
            "part": parts,
            "litellm": plan.litellm and str(plan.litellm),
        }
        if Part.overload not in parts:  # so that a folder without this setting can be resumed
            del settings["overload_seconds"]
        with measuring(out, "speed", settings, overwrite=overwrite) as run, ProgressBars() as bars:

            def progress(detail: str) -> None:
                bars.progress("servers", 0, 0, detail)

            trials = [
                trial
                for target in targets
                for trial in in_process.trials(run, target, parts, lengths, count, conversations)
            ]
            _run_trials(run, sorted(trials, key=lambda t: t.part == "worst_case"), cap, bars)
            # The proxies are compared in the same rounds, so they are measured as one.
            if Part.proxy in parts and "proxy" not in run:
                measured = proxy.measure_proxies(
                    config, policy, workers, plan.litellm, plan.seconds, count, progress
                )
                run.add("proxy", {"part": "proxy", "target": None, "proxies": list(measured)})
            if Part.soak in parts and "soak" not in run:
                sizes = workers[-1], plan.soak_streams, plan.soak_requests
                soaked = soak.soak(config, policy, *sizes, progress)
                run.add("soak", {"part": "soak", "target": None, **soaked})
            if Part.overload in parts:
                sample = conversations or texts.exchanges(texts.USUAL_TOKENS, count)
                _run_overloads(run, config, policy, sample, plan.overload_seconds, progress)
            if Part.baseline in parts and "baseline" not in run:
                sample = conversations or texts.exchanges(texts.USUAL_TOKENS, count)
                timed = baseline.transformers_pipeline(sample, config.encoder.threads)
                run.add("baseline", {"part": "baseline", "target": None, **timed})


def _parts(asked: list[Part] | None, targets: Sequence[str]) -> list[Part]:
    if asked:
        return [part for part in Part if part in asked]
    parts = [part for part in Part if part not in _ONLY_IF_ASKED]
    if "cascade" not in targets:
        parts.remove(Part.proxy)
    return parts


def _run_overloads(
    run: Run,
    config: Config,
    policy: Policy,
    conversations: Sequence[Messages],
    seconds: float,
    progress: Callable[[str], None],
) -> None:
    known = {"part": "overload", "target": None}
    if config.encoder.model != "none" and "overload/encoder" not in run:
        progress("overload: the encoder")
        measured = overload.overload_encoder(config, policy, conversations, seconds)
        run.add("overload/encoder", {**known, "case": "encoder", **measured})
    if "overload/judge" not in run:
        progress("overload: a scripted judge")
        run.add("overload/judge", {**known, "case": "judge", **overload.overload_judge(seconds)})


def _run_trials(run: Run, trials: Sequence[in_process.Trial], cap: Cap, bars: ProgressBars) -> None:
    spending = Spending(cap, run.records)
    left = [(trial, trial.most_spent()) for trial in trials if trial.key not in run]
    unpriced = (name for trial, _ in left for name in trial.target.unpriced)
    spending.announce(sum((most for _, most in left), Spend()), unpriced)
    if cap.estimate:
        raise typer.Exit
    for done, (trial, most) in enumerate(left):
        bars.progress("timing", done, len(left), f"{trial.target.name}: {trial.part}")
        spending.reserve(most)
        record = trial.measure(trial.target, trial.inputs)
        spending.settle(most, Spend(record.get("calls", 0), record.get("usd", 0.0)))
        known = {"target": trial.target.name, "part": trial.part, "level": trial.level}
        run.add(trial.key, {**known, **record, "peak_mib": memory.peak_mib()})
        bars.progress("timing", done + 1, len(left))


def _numbers(option: str, text: str, least: int, most: int) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(w.isdecimal() and len(w) < 10 and least <= int(w) <= most for w in words):
        raise InputError(
            f"{option} takes numbers from {least} to {most}, between commas, not {text!r:.40}"
        )
    return sorted({int(word) for word in words})
