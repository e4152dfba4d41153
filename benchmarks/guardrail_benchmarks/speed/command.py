"""`guardrail bench speed`."""

from guardrail_adapters.cli.options import Overwrite
from guardrail_benchmarks.options import Cap, DataOptions, GuardOptions, Out, Targets
from guardrail_benchmarks.speed.options import SpeedOptions


def speed(
    out: Out,
    data: DataOptions,
    guard: GuardOptions,
    plan: SpeedOptions,
    cap: Cap,
    target: Targets = None,
    overwrite: Overwrite = False,
) -> None:
    """Percentiles by stage, length, batch and load; throughput; memory; the proxy's overhead.

    Give it real answers with --data: it times a seeded sample of --limit rows, 100 by default.
    """
    from guardrail_benchmarks.speed.measuring import measure

    measure(out, data, guard, plan, cap, target, overwrite)
