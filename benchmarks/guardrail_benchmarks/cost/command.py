"""`guardrail bench cost`."""

from typing import Annotated

import typer

from guardrail_adapters.cli.options import Overwrite
from guardrail_benchmarks.cost.options import Prices
from guardrail_benchmarks.options import Cap, DataOptions, GuardOptions, Out, Targets


def cost(
    out: Out,
    data: DataOptions,
    guard: GuardOptions,
    prices: Prices,
    cap: Cap,
    target: Targets = None,
    judge_rows: Annotated[
        int, typer.Option(min=1, help="The rows on which each judge is called, to learn its cost.")
    ] = 20,
    overwrite: Overwrite = False,
) -> None:
    """Dollars a million checks, and the daily bill for the traffic of an audit log."""
    from guardrail_benchmarks.cost.measuring import measure

    measure(out, data, guard, prices, cap, target or [], judge_rows, overwrite)
