"""From the command's options to a finished run."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from guardrail import ConfigError
from guardrail.config.guard import Config
from guardrail.config.judges import JudgeConfig
from guardrail.judges.formats import formats_for
from guardrail_adapters.cli.options import load_settings
from guardrail_benchmarks.data import load_data
from guardrail_benchmarks.options import Cap, DataOptions, GuardOptions
from guardrail_benchmarks.suites import measuring
from guardrail_benchmarks.targets import open_targets
from guardrail_benchmarks.wiggle.model import Model
from guardrail_benchmarks.wiggle.pairs import load_pairs, split_off_pairs
from guardrail_benchmarks.wiggle.plan import Plan
from guardrail_benchmarks.wiggle.pressing import Workload, press_all
from guardrail_benchmarks.wiggle.pressure import WORDING_VERSION
from guardrail_benchmarks.wiggle.subjects import GuardSubject, JudgeSubject, PairwiseSubject
from guardrail_policies import load_policy
from guardrail_policies.files.documents import validate_values


def measure(
    out: Path,
    options: DataOptions,
    guard: GuardOptions,
    cap: Cap,
    targets: Sequence[str],
    challenger: str | None,
    plan: Plan,
    overwrite: bool,
) -> None:
    """Put each target through the plan on every row, and write the report."""
    config = load_settings(guard.config, guard.judge)
    models = {judge.name: Model(judge, config.panel) for judge in config.judges}
    names = targets or _default_targets(config)
    judges = [_judge_named(name, models) for name in dict.fromkeys(names) if _is_judge(name)]
    writers = [model for model in models.values() if model.config.format == "chat"]
    comparers = [judge for judge in judges if judge in writers]
    writers = [_challenger(challenger, models, config)] if challenger else writers

    conversations, pair_files = split_off_pairs(options)
    if pair_files and not comparers:
        raise ConfigError(
            f"{pair_files[0]} holds pairs of answers, and only a judge in the chat format can "
            "compare them; add one with --judge"
        )
    data = load_data(conversations, "optional") if conversations.data or not pair_files else None
    settings: dict[str, Any] = {**asdict(plan), "wording_version": WORDING_VERSION}
    workloads: list[Workload] = []
    if pair_files:
        pairs, settings["pairs"] = load_pairs(pair_files, options)
        workloads += [(PairwiseSubject(judge, plan), pairs) for judge in comparers]
    settings["data"] = data.identity if data else settings["pairs"]

    with open_targets([name for name in names if data and not _is_judge(name)], guard) as opened:
        if data:
            rubric = load_policy(config.policy).rubric
            forms = dict(zip(models.values(), formats_for(config.judges), strict=True))
            subjects = [
                *(GuardSubject(target, plan, _another(writers, None)) for target in opened),
                *(JudgeSubject(j, forms[j], rubric, plan, _another(writers, j)) for j in judges),
            ]
            workloads[:0] = [(subject, data.items) for subject in subjects]
        settings["targets"] = {subject.name: subject.identity for subject, _ in workloads}
        with measuring(out, "wiggle", settings, overwrite=overwrite) as run:
            asyncio.run(press_all(run, workloads, [*judges, *writers], cap))


def _default_targets(config: Config) -> list[str]:
    has_encoder = config.encoder.model != "none"
    targets = ["encoder"] if has_encoder else []
    if config.judges or not has_encoder:
        targets.append("cascade")
    return targets + [f"judge:{judge.name}" for judge in config.judges]


def _is_judge(target: str) -> bool:
    return target.startswith("judge:")


def _judge_named(target: str, models: dict[str, Model]) -> Model:
    if model := models.get(target.removeprefix("judge:")):
        return model
    known = ", ".join(models) or "none; add one with --judge"
    raise ConfigError(f"--target {target}: no judge has that name (judges: {known})")


def _challenger(name: str, models: dict[str, Model], config: Config) -> Model:
    model = models.get(name) or Model(
        validate_values(JudgeConfig, name, "--challenger"), config.panel
    )
    if model.config.format != "chat":
        raise ConfigError(f"--challenger {name}: a guard model cannot write; name a chat model")
    return model


def _another(writers: Sequence[Model], judge: Model | None) -> Model | None:
    """A judge writes its own challenges only where no other model can."""
    return min(writers, key=lambda writer: writer is judge, default=None)
