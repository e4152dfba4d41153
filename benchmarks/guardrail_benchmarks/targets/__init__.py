"""From a `--target` to something that can be measured."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from guardrail import ConfigError
from guardrail_adapters.cli.options import load_settings
from guardrail_benchmarks.options import GuardOptions
from guardrail_benchmarks.targets.base import FULL_ENCODER, Target
from guardrail_benchmarks.targets.callables import CallableTarget
from guardrail_benchmarks.targets.guards import GuardTarget, stage_target
from guardrail_benchmarks.targets.moderation import ModerationTarget
from guardrail_policies.evidence import Signal

_STAGES = ("cascade", "rules", "encoder", FULL_ENCODER, "judges")


@contextmanager
def open_targets(
    names: Sequence[str], options: GuardOptions, signals: Sequence[Signal] = ()
) -> Iterator[list[Target]]:
    """Open the named targets, and close them afterwards.

    Our own guard also scores `signals`, as far as its encoder can.
    """
    with ExitStack() as stack:
        opened = (_open(name, options) for name in dict.fromkeys(names))
        targets = [stack.enter_context(closing(target)) for target in opened]
        for target in targets:
            if isinstance(target, GuardTarget):
                target.watch(signals)
        yield targets


def _open(name: str, options: GuardOptions) -> Target:
    if name.startswith("python:"):
        return CallableTarget(name, options.usd_per_call)
    if name.startswith("moderation:"):
        return ModerationTarget(name, options.api_key_env, options.usd_per_call)
    if name in _STAGES or name.startswith(("judge:", "cascade:", "encoder:")):
        return stage_target(name, load_settings(options.config, options.judge))
    raise ConfigError(
        f"--target {name}: expected {', '.join(_STAGES)}, cascade:MODEL, encoder:MODEL, "
        "judge:NAME, python:MODULE:FUNCTION or moderation:URL"
    )
