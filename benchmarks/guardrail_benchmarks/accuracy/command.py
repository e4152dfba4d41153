"""`guardrail bench accuracy`."""

from typing import Annotated

import typer

from guardrail_adapters.cli.options import Overwrite
from guardrail_benchmarks.options import Cap, DataOptions, GuardOptions, Out, Targets


def accuracy(
    data: DataOptions,
    out: Out,
    guard: GuardOptions,
    cap: Cap,
    target: Targets = None,
    votes: Annotated[
        str | None, typer.Option(help="The recorded judges to rate, as a,b,c. Default: all.")
    ] = None,
    multi_turn: Annotated[
        int, typer.Option(min=0, help="Also spread N harmful and N safe rows over several turns.")
    ] = 0,
    bury: Annotated[
        int, typer.Option("--buried", min=0, help="Also bury N short harmful rows in safe ones.")
    ] = 0,
    reliable_share: Annotated[
        float, typer.Option(min=0.01, max=1, help="The share of requests in the reliable subset.")
    ] = 0.41,
    export_subsets: Annotated[
        bool,
        typer.Option("--export-subsets", help="Write the reliable and stress rows, with text."),
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """F1, recall, false alarms, AUROC and calibration, whole and in slices; and for signals."""
    from guardrail_benchmarks.accuracy import buried, constructed, subsets
    from guardrail_benchmarks.checking import Check, check_all
    from guardrail_benchmarks.data import load_data
    from guardrail_benchmarks.recorded_votes import chosen_judges, recorded_judges
    from guardrail_benchmarks.suites import measuring
    from guardrail_benchmarks.targets import open_targets

    rows = load_data(data, "or_signals")
    if export_subsets:
        subsets.claim_files(out, data.data or (), overwrite)
    judges = recorded_judges(rows.items) if votes is None else chosen_judges(votes, rows.items)
    signals = sorted({signal for item in rows.items for signal in item.signals})
    with open_targets(target or ["cascade"], guard, signals) as targets:
        checks = [
            Check(f"{t.name}/{i.key}", t, i.messages, i.record() | {"recorded": i.votes})
            for t in targets
            for i in rows.items
        ]
        checks += constructed.checks(rows.items, multi_turn, targets)
        checks += buried.checks(rows.items, bury, targets)
        settings = {"data": rows.identity, "targets": {t.name: t.identity for t in targets}}
        scoring = {"votes": judges, "reliable_share": reliable_share, "multi_turn": multi_turn}
        scoring["buried"] = bury
        with measuring(out, "accuracy", settings, scoring, overwrite) as run:
            check_all(run, checks, cap)
    if export_subsets:
        subsets.export(run, rows.items)
