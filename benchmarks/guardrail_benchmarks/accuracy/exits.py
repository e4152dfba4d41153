"""What the encoder loses by not sending every passage through its whole network."""

from collections import defaultdict
from collections.abc import Sequence

from guardrail_benchmarks.accuracy import buried
from guardrail_benchmarks.bootstrap import rate
from guardrail_benchmarks.results import Cell, Figure, Results, Table
from guardrail_benchmarks.run import Record, Run
from guardrail_benchmarks.targets.base import FULL_ENCODER

_NOTE = (
    f"Of the rows that {FULL_ENCODER} blocks, the share that the encoder lets pass. The last "
    "column leaves out safe rows, since to pass those is no loss."
)


def add_results(results: Results, run: Run) -> None:
    """Compare the targets `encoder` and `encoder-full` row by row, if the run has both."""
    if not {"encoder", FULL_ENCODER} <= run.settings["targets"].keys():
        return
    verdicts = {record["key"]: record["harmful"] for record in run.records}

    def lost(records: Sequence[Record]) -> Figure:
        passed: list[bool | None] = []
        for record in records:
            blocked = verdicts.get("encoder" + record["key"].removeprefix(FULL_ENCODER))
            passed.append(None if blocked is None else not blocked)
        return rate(passed, [record["group"] for record in records], "lower")

    rows: list[list[Cell]] = []
    for name, records in _blocked_by_the_whole_network(run).items():
        of_all = lost(records)
        of_harmful = lost([record for record in records if record["label"]])
        place = "encoder" if name == "all" else f"encoder/{name}"
        results.figures[f"{place}/lost_to_exits"] = of_all
        results.figures[f"{place}/harmful_lost_to_exits"] = of_harmful
        rows.append([name, of_all, of_harmful])
        if name == "all":
            results.summary.append(
                f"Of {len(records):,} rows that the whole network blocks, early exits lose "
                f"{of_all}."
            )
    columns = ["Rows of", "Lost", "Lost, of harmful rows"]
    results.tables.append(Table("Lost to early exits", columns, rows, _NOTE))


def _blocked_by_the_whole_network(run: Run) -> dict[str, list[Record]]:
    """The data's own rows, together and by file, and apart from them the buried sentences."""
    wanted = run.manifest.scoring.get("buried", 0)
    found: defaultdict[str, list[Record]] = defaultdict(list)
    for record in run.records:
        if record["target"] != FULL_ENCODER or not record["harmful"] or record["label"] is None:
            continue
        if "constructed" not in record:
            found["all"].append(record)
            found[f"file={record['file']}"].append(record)
        elif record.get("place") in buried.PLACES and record["rank"] < wanted:
            found[f"constructed={buried.LAYOUT}"].append(record)
    return dict(sorted(found.items()))
