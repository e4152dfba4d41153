"""The bill for a day of live traffic, split by what causes it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from guardrail_benchmarks.bootstrap import Bootstrap, Floats, ratio
from guardrail_benchmarks.cost.streams import STREAM
from guardrail_benchmarks.results import Cell, Results, Table
from guardrail_benchmarks.run import Record, Run

_CALLS_A_DAY = 100_000
_DAYS_A_MONTH = 30
_NOTE = (
    "A check with several reasons is shared equally among them. The last column is what the "
    "checks with no other reason cost, so it is what turning that reason off would save."
)


class _Line(NamedTuple):
    """One line of the bill. Each array has a value for each check that was measured."""

    name: str
    title: str
    usd: Floats
    checks: Floats | None = None
    usd_alone: Floats | None = None


def reasons_of(row: Record) -> list[str]:
    """Why live traffic would send this check to the judges. Empty if it would not."""
    reasons = list(row["escalation"])
    if "call" not in row:
        return reasons
    if not row["may_be_judged"]:
        return []
    if not row["multi_turn"] and "multi_turn" in reasons:
        reasons.remove("multi_turn")
    # With no score, a rule has blocked the text and no model is asked.
    if row["always_judged"] and row["score"] is not None and "multi_turn" not in reasons:
        reasons.append("multi_turn")
    return reasons


def add_bill(results: Results, run: Run, usd_a_millisecond: float, panel_usd: Floats) -> None:
    """Add the daily bill to a run's results. `panel_usd` is the judges' price for each check."""
    rows = [record for record in run.records if record["target"] == "encoder"]
    given = run.manifest.scoring
    calls_a_day = given["calls_a_day"] or _CALLS_A_DAY
    checks_in_call = Counter(row["call"] for row in rows)
    group_of_call = {row["call"]: row["group"] for row in rows}
    bootstrap = Bootstrap([group_of_call[row["call"]] for row in rows])
    calls = bootstrap.sums([1 / checks_in_call[row["call"]] for row in rows])

    def a_day(values: Any) -> Floats:
        return ratio(bootstrap.sums(values), calls) * calls_a_day

    lines = _encoder_lines(rows, usd_a_millisecond)
    if share := given["streamed_share"]:
        streamed = _stream_milliseconds(rows, run.records) * share * usd_a_millisecond
        lines.append(_Line("encoder/streams", "Encoder: segments of streams", streamed))
    lines += _judge_lines(rows, panel_usd, given["escalation_rate"])
    lines += _rubric_lines(rows, panel_usd)
    total = _Line(
        "total", "Total", np.sum([line.usd for line in lines], axis=0), np.ones(len(rows))
    )
    cells: list[list[Cell]] = []
    for line in (*lines, total):
        usd = bootstrap.figure(a_day(line.usd), "usd", "lower")
        results.figures[f"bill/{line.name}/usd_per_day"] = usd
        count = None if line.checks is None else bootstrap.figure(a_day(line.checks), "count")
        alone = None if line.usd_alone is None else bootstrap.figure(a_day(line.usd_alone), "usd")
        cells.append([line.title, count, usd, alone])
    columns = ["", "Checks a day", "A day", "For this reason alone"]
    results.tables.insert(
        0, Table(f"The bill for {calls_a_day:,} calls a day", columns, cells, _NOTE)
    )

    daily = {
        line.name: results.figures[f"bill/{line.name}/usd_per_day"] for line in (*lines, total)
    }
    monthly = bootstrap.figure(a_day(total.usd) * _DAYS_A_MONTH, "usd")
    checks_a_call = len(rows) / len(checks_in_call)
    results.headline["bill"] = {
        "calls_a_day": calls_a_day,
        "checks_a_call": checks_a_call,
        "usd_per_day": {name: figure.value for name, figure in daily.items()},
    }
    assumed = "" if given["calls_a_day"] else " (assumed; state yours with --calls-a-day)"
    sentences = [
        f"{calls_a_day:,} calls a day{assumed} cost {daily['total'].brief} a day, or "
        f"{monthly.brief} in {_DAYS_A_MONTH} days, at {checks_a_call:.2f} checks a call, "
        f"measured on {len(checks_in_call):,} calls.",
        "; ".join(f"{line.title} {daily[line.name].brief}" for line in lines) + ".",
    ]
    if not share:
        sentences.append("No answer is taken to stream; --streamed-share adds their segments.")
    results.summary[:0] = sentences


def _encoder_lines(rows: Sequence[Record], usd_a_millisecond: float) -> list[_Line]:
    usd = np.array([row["wall_ms"] for row in rows], float) * usd_a_millisecond
    lines = []
    for stage in ("request", "response"):
        own = np.array([row["stage"] == stage for row in rows], float)
        lines.append(_Line(f"encoder/{stage}s", f"Encoder: {stage}s", usd * own, own))
    return lines


def _stream_milliseconds(rows: Sequence[Record], records: Sequence[Record]) -> Floats:
    """For each check, its share of what streaming adds to the time of whole calls."""
    streamed = {r["row"]: r for r in records if r["target"] == STREAM and not r["failure"]}
    calls = {record["call"] for record in streamed.values()}
    whole = sum(
        row["wall_ms"]
        for row in rows
        if row["row"] in streamed or (row["stage"] == "request" and row["call"] in calls)
    )
    # Checks overlap, so only the sums of their times can be compared.
    added: float = max(0.0, sum(record["wall_ms"] for record in streamed.values()) - whole)
    own = np.array([row["row"] in streamed for row in rows], float)
    return np.asarray(own * (added / max(1, len(streamed))), float)


def _judge_lines(rows: Sequence[Record], panel_usd: Floats, rate: float | None) -> list[_Line]:
    if rate is not None:
        checks = np.full(len(rows), rate)
        return [_Line("judges/stated", "Judges: at the stated rate", panel_usd * rate, checks)]
    reasons = [reasons_of(row) for row in rows]
    lines = []
    for reason in sorted({reason for own in reasons for reason in own}):
        shares = np.array([1 / len(own) if reason in own else 0 for own in reasons], float)
        alone = panel_usd * (shares == 1)
        title = f"Judges: {reason}"
        lines.append(_Line(f"judges/{reason}", title, panel_usd * shares, np.ceil(shares), alone))
    return lines


def _rubric_lines(rows: Sequence[Record], panel_usd: Floats) -> list[_Line]:
    """Each rule in plain words is a question of its own, whether or not the check is escalated."""
    questions = np.array([row.get("rubric_questions", 0) for row in rows], float)
    # With no score, a rule has blocked the text and no model is asked.
    questions[[row["action"] == "block" and row["score"] is None for row in rows]] = 0
    if not questions.any():
        return []
    usd = panel_usd * questions
    return [_Line("judges/rubric", "Judges: rules in plain words", usd, np.sign(questions), usd)]
