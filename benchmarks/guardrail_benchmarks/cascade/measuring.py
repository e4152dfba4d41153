"""The encoder and the whole panel each see every row, so that any routing can be replayed."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from guardrail_adapters.cli.options import load_settings
from guardrail_benchmarks.checking import Check, check_all
from guardrail_benchmarks.data import load_data
from guardrail_benchmarks.options import Cap, DataOptions, GuardOptions
from guardrail_benchmarks.recorded_votes import chosen_judges
from guardrail_benchmarks.suites import measuring
from guardrail_benchmarks.targets.guards import GuardTarget, stage_target, unjudged_target


def measure(
    data: DataOptions,
    out: Path,
    options: GuardOptions,
    cap: Cap,
    votes: str | None,
    ordinary: list[str] | None,
    overwrite: bool,
) -> None:
    """Check every row with the encoder and any live judges, and write the report."""
    config = load_settings(options.config, options.judge)
    rows = load_data(data)
    everyday = load_data(replace(data, data=ordinary), "ignored") if ordinary else None
    recorded = [] if votes is None else chosen_judges(votes, rows.items)
    live = [] if recorded else [judge.name for judge in config.judges]
    with ExitStack() as stack:
        encoder = stack.enter_context(closing(unjudged_target(config)))
        targets = [encoder]
        if live:
            targets.append(stack.enter_context(closing(stage_target("judges", config))))
        checks = [
            Check(f"{t.name}/{i.key}", t, i.messages, i.record() | {"recorded": i.votes})
            for t in targets
            for i in rows.items
        ]
        checks += [
            Check(f"ordinary/{i.key}", encoder, i.messages, i.record() | {"ordinary": True})
            for i in (everyday.items if everyday else ())
        ]
        settings = {
            "data": rows.identity,
            "ordinary": everyday and everyday.identity,
            "targets": {target.name: target.identity for target in targets},
            **_what_decides(encoder),
        }
        scoring = {
            "judges": recorded or live,
            "recorded": bool(recorded),
            "quorum": (config.panel.quorum if live else None) or len(recorded or live) // 2 + 1,
            "usd_per_call": options.usd_per_call,
        }
        with measuring(out, "cascade", settings, scoring, overwrite) as run:
            check_all(run, checks, cap)


def _what_decides(target: GuardTarget) -> dict[str, Any]:
    """The policy and thresholds that a replay needs.

    Rules on text are left out: a record shows whether one blocked, and they may be secret.
    """
    policy = target.guard.policy
    encoder = target.encoder
    assert encoder is not None
    rules = tuple(rule for rule in policy.rules if rule.match.is_about_harm)
    return {
        "policy": policy.model_copy(update={"rules": rules}).model_dump(
            mode="json", exclude_defaults=True, exclude={"rubric", "allowed_tools"}
        ),
        "thresholds": {
            "response": encoder.response_thresholds.model_dump(),
            "request": encoder.request_thresholds.model_dump(),
        },
    }
