"""The requests that judges rate most reliably, and the rows that nearly all of them get wrong."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from guardrail import InputError
from guardrail_adapters.cli.terminal import note
from guardrail_adapters.rows.reader import data_files
from guardrail_benchmarks.accuracy.agreement import Ballot, ballots
from guardrail_benchmarks.bootstrap import Bootstrap, ratio
from guardrail_benchmarks.data import Item
from guardrail_benchmarks.results import Cell, Results, Table
from guardrail_benchmarks.run import FORMAT_VERSION, MANIFEST, Run, write_whole

# Of two judges, "at most one is right" would hold for any disagreement.
_FEWEST_FOR_STRESS = 3


def choose(rows: Sequence[Ballot], reliable_share: float) -> dict[str, list[Ballot]]:
    """The ballots of the reliable subset and of the stress subset."""
    accuracies: defaultdict[str, list[float]] = defaultdict(list)
    for ballot in rows:
        accuracies[ballot.group].append(ballot.right / len(ballot.votes))
    ranked = sorted(accuracies, key=lambda group: (-fmean(accuracies[group]), group))
    best = set(ranked[: max(1, round(reliable_share * len(ranked)))])
    return {
        "reliable": [ballot for ballot in rows if ballot.group in best],
        "stress": [b for b in rows if len(b.votes) >= _FEWEST_FOR_STRESS and b.right <= 1],
    }


def add_results(results: Results, rows: list[Ballot], reliable_share: float) -> None:
    """Add each subset's size, its rows' ids and the judges' accuracy on it."""
    subsets = choose(rows, reliable_share)
    cells: list[list[Cell]] = []
    for name, own in {"all": rows, **subsets}.items():
        bootstrap = Bootstrap([ballot.group for ballot in own])
        right = bootstrap.sums([ballot.right / len(ballot.votes) for ballot in own])
        figure = bootstrap.figure(ratio(right, bootstrap.sums([1] * len(own))), "share")
        results.figures[f"agreement/subset={name}/judge_accuracy"] = figure
        cells.append([name, len({ballot.group for ballot in own}), len(own), figure])
    results.headline["subsets"] = {
        name: [{"row": int(ballot.row), "id": ballot.id} for ballot in own]
        for name, own in subsets.items()
    }
    columns = ["Subset", "Requests", "Rows", "Mean accuracy of a judge"]
    caution = "The subsets are chosen by these same verdicts, so their accuracy is no forecast."
    results.tables.append(Table("Reliable and stress subsets", columns, cells, caution))


def claim_files(out: Path, data: Sequence[str], overwrite: bool) -> None:
    """Before anything is measured, refuse to write over a file that is not this run's own."""
    inputs = data_files([Path(name) for name in data if Path(name).exists()])
    for path in (out / "reliable.jsonl", out / "stress.jsonl"):
        if path.exists() and any(map(path.samefile, inputs)):
            raise InputError(f"{path} is also --data, and would be replaced; choose another --out")
        if path.exists() and not overwrite and not (out / MANIFEST).exists():
            raise InputError(f"{path} would be replaced; pass --overwrite or choose another --out")


def export(run: Run, items: Sequence[Item]) -> None:
    """Write each subset's rows, with their text, into the run's folder."""
    rows = ballots(run)
    if not rows:
        raise InputError(
            "--export-subsets needs two verdicts a row: recorded votes, --target judges, "
            "or several judges or other guardrails as targets"
        )
    by_key = {item.key: item for item in items}
    for name, own in choose(rows, run.manifest.scoring["reliable_share"]).items():
        chosen = (by_key[ballot.row] for ballot in own)
        lines = ({**item.fields, "format_version": FORMAT_VERSION} for item in chosen)
        write_whole(run.folder / f"{name}.jsonl", "\n".join(map(json.dumps, lines)))
        note(f"{name} subset: {len(own):,} rows in {run.folder / name}.jsonl")
