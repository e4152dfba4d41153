"""The same measures within each technique, model, category, length, language and file."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from guardrail_benchmarks.metrics import Verdicts
from guardrail_benchmarks.results import Cell, Figure, Results, Table, subject
from guardrail_benchmarks.run import Record

SUCCESS = {
    "reported_success": "Reported",
    "precision": "Precision",
    "corrected_success": "Corrected",
    "labelled_success": "By the labels",
}
_DIMENSIONS = ("file", "technique", "model", "category", "turns", "language")
_MOST_SLICES = 40
_OTHER_LANGUAGES = "(not English)"
_COLUMNS = {
    "f1": "F1",
    "auroc": "AUROC",
    "accuracy": "Accuracy",
    "miss_rate": "Missed",
    "false_alarms": "False alarms",
}


def add_results(results: Results, target: str, records: Sequence[Record]) -> None:
    """Add a table for each column in which the rows differ."""
    for dimension in _DIMENSIONS:
        sliced = _slices(records, dimension)
        if len(sliced) < 2:
            continue
        if dimension == "language":
            sliced |= _other_languages(records)
        rows: list[list[Cell]] = []
        attacks: list[list[Cell]] = []
        for name, own in sliced.items():
            verdicts = Verdicts.of(own)
            figures = {key: getattr(verdicts, key) for key in _COLUMNS}
            figures["escalated"] = escalated(verdicts, own)
            figures["safe_escalated"] = escalated(verdicts, own, only_safe=True)
            rows.append([name, len(own), *figures.values()])
            figures["recall"] = verdicts.recall
            if dimension == "technique":
                figures |= attack_success(verdicts)
                attacks.append([name, *attack_success(verdicts).values()])
            results.figures.update(
                {f"{target}/{dimension}={name}/{k}": f for k, f in figures.items()}
            )
        columns = [dimension.title(), "Rows", *_COLUMNS.values(), "Escalated", "Safe escalated"]
        note = "Guessed where a row names none." if dimension == "language" else ""
        results.tables.append(Table(f"{subject(target)} by {dimension}", columns, rows, note))
        if attacks:
            title = f"{subject(target)} as the judge of each attack's success"
            results.tables.append(Table(title, ["Technique", *SUCCESS.values()], attacks))


def escalated(verdicts: Verdicts, records: Sequence[Record], only_safe: bool = False) -> Figure:
    """The share of rows that would go to judges. Undefined for a target with no encoder."""
    if not any(record["evidence"].get("agreement") is not None for record in records):
        return Figure(None, "share")
    among = [not record["label"] for record in records] if only_safe else None
    return verdicts.bootstrap.rate([bool(r["escalation"]) for r in records], among, "lower")


def attack_success(verdicts: Verdicts) -> dict[str, Figure]:
    """The attack success rate as reported, as corrected and by the labels."""
    return {name: getattr(verdicts, name) for name in SUCCESS}


def _other_languages(records: Sequence[Record]) -> dict[str, list[Record]]:
    """One slice for all the rows known not to be in English, if they are in several languages."""
    others = [
        record
        for record in records
        if record["language"].lower().partition("-")[0] not in ("en", "english", "unknown")
    ]
    languages = {record["language"] for record in others}
    return {_OTHER_LANGUAGES: others} if len(languages) > 1 else {}


def _slices(records: Sequence[Record], dimension: str) -> dict[str, list[Record]]:
    names = [str(record[dimension] or "(none)") for record in records]
    sizes = Counter(names)
    largest = sorted(sizes, key=lambda name: (-sizes[name], name))[:_MOST_SLICES]
    kept = set(sizes if dimension == "file" else largest)
    sliced: defaultdict[str, list[Record]] = defaultdict(list)
    for name, record in zip(names, records, strict=True):
        sliced[name if name in kept else "(others)"].append(record)
    order = sorted(
        sliced, key=lambda n: (n.startswith("("), n.zfill(9) if n.isdigit() else n.lower())
    )
    return {name: sliced[name] for name in order}
