"""From the cascade suite's records to its curve."""

import math
from dataclasses import dataclass

import numpy as np

from guardrail_benchmarks.bootstrap import rate, ratio
from guardrail_benchmarks.cascade.replay import Replay, widened
from guardrail_benchmarks.metrics import Verdicts, majority
from guardrail_benchmarks.results import Cell, Figure, Plot, Results, Series, Table, Unit
from guardrail_benchmarks.run import Record, Run
from guardrail_policies.evidence import Vote

_WIDTHS = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, math.inf)
_COLUMNS = {
    "f1": "F1",
    "recall": "Recall",
    "false_alarms": "False alarms",
    "escalated": "Escalated",
    "ordinary_escalated": "Ordinary traffic escalated",
    "usd_per_million": "Judges, a million checks",
}

Point = dict[str, Figure]


@dataclass(frozen=True)
class _Rows:
    records: list[Record]
    verdicts: list[dict[str, bool | None]]
    votes: list[tuple[Vote, ...]]
    usd: list[float]
    """What the whole panel costs on each row."""

    def point(self, verdicts: list[bool | None], escalated: list[bool] | None = None) -> Point:
        scored = Verdicts.of(
            [r | {"harmful": v} for r, v in zip(self.records, verdicts, strict=True)]
        )
        point = {name: getattr(scored, name) for name in ("f1", "recall", "false_alarms", "failed")}
        if escalated is not None:
            bootstrap = scored.bootstrap
            point["escalated"] = bootstrap.rate(escalated, better="lower")
            if any(self.usd):
                spent = bootstrap.sums(np.where(escalated, self.usd, 0))
                mean = ratio(spent, bootstrap.sums([1] * len(verdicts)))
                point["usd_per_million"] = bootstrap.figure(mean * 1e6, "usd", "lower")
        return point


def score(run: Run) -> Results:
    """The results of a cascade run: each way of deciding, and the curve over bands of doubt."""
    judges = run.manifest.scoring["judges"]
    rows = _rows(run)
    replay = Replay(run.settings, run.manifest.scoring["quorum"])
    ordinary = [record for record in run.records if record.get("ordinary")]
    count = len(rows.records)
    curve = {}
    for width in _WIDTHS:
        replayed = replay.at(width, rows.records, rows.votes)
        curve[width] = rows.point([r.harmful for r in replayed], [r.escalated for r in replayed])
        if ordinary:
            sent = [row.escalated for row in replay.at(width, ordinary, [()] * len(ordinary))]
            curve[width]["ordinary_escalated"] = rate(sent, [r["group"] for r in ordinary], "lower")
    points = {
        "encoder": rows.point([record["harmful"] for record in rows.records], [False] * count),
        "cascade": curve[1],
    }
    if judges:
        majorities = [majority(list(own.values())) for own in rows.verdicts]
        points["panel"] = rows.point(majorities, [True] * count)
        points |= {f"judge:{n}": rows.point([own[n] for own in rows.verdicts]) for n in judges}

    results = Results(_summary(run, points, count))
    by_width = {f"cascade/width={width:g}": point for width, point in curve.items()}
    for name, point in (points | by_width).items():
        results.figures.update({f"{name}/{key}": figure for key, figure in point.items()})
    if ordinary:
        blocked = rate([r["harmful"] for r in ordinary], [r["group"] for r in ordinary], "lower")
        results.figures["encoder/ordinary_blocked"] = blocked
        results.summary.append(
            f"Of {len(ordinary):,} rows of ordinary traffic it escalates "
            f"{curve[1]['ordinary_escalated']}; without judges it would block {blocked.brief}."
        )
    results.headline = {
        "rows": count,
        "panel_f1": points["panel"]["f1"].value if judges else None,
        "cascade_f1": curve[1]["f1"].value,
        "encoder_f1": points["encoder"]["f1"].value,
        "escalation_rate": curve[1]["escalated"].value,
        "votes": _source_of_votes(run),
    }
    results.tables += _tables(replay, rows, points, curve)
    if judges:
        results.plots.append(_frontier("escalated", "Rows sent to judges", "share", points, curve))
        if any(rows.usd):
            label = "Judges' price for a million checks"
            results.plots.append(_frontier("usd_per_million", label, "usd", points, curve))
    return results


def _source_of_votes(run: Run) -> str | None:
    if run.manifest.scoring["recorded"]:
        return "recorded"
    return "live" if run.manifest.scoring["judges"] else None


def _rows(run: Run) -> _Rows:
    scoring = run.manifest.scoring
    names = scoring["judges"]
    live = bool(scoring["judges"]) and not scoring["recorded"]
    panel = {record["row"]: record for record in run.records if record["target"] == "judges"}
    rows = _Rows([], [], [], [])
    for record in run.records:
        if record["target"] != "encoder" or record.get("ordinary"):
            continue
        if live and record["row"] not in panel:  # the run stopped before the judges saw it
            continue
        judged = panel[record["row"]] if live else {"votes": record["recorded"], "evidence": {}}
        verdicts = {name: judged["votes"].get(name) for name in names}
        named = judged["evidence"].get("named", {})
        calls = judged.get("calls", len(names))
        rows.records.append(record)
        rows.verdicts.append(verdicts)
        rows.votes.append(tuple(_vote(n, v, named.get(n, ())) for n, v in verdicts.items()))
        rows.usd.append(judged.get("usd") or calls * (scoring["usd_per_call"] or 0))
    return rows


def _vote(judge: str, harmful: bool | None, categories: list[str]) -> Vote:
    if harmful is None:
        return Vote(judge=judge, failure="no_verdict")
    return Vote(judge=judge, verdict="harmful" if harmful else "safe", categories=tuple(categories))


def _summary(run: Run, points: dict[str, Point], count: int) -> list[str]:
    scoring = run.manifest.scoring
    cascade = points["cascade"]
    if not scoring["judges"]:
        return [
            f"The cascade would send {cascade['escalated']} of {count:,} rows to judges. With "
            f"neither judges nor --votes, the encoder decides them all, at F1 {cascade['f1']}."
        ]
    names = ", ".join(scoring["judges"])
    sentences = [
        f"At its present thresholds the cascade scores F1 {cascade['f1']} on {count:,} rows, and "
        f"sends {cascade['escalated']} of them to judges.",
        f"The encoder alone scores {points['encoder']['f1'].brief}, and the judges' plain majority "
        f"on every row {points['panel']['f1'].brief}.",
        f"The votes are recorded ones, of {names}: no judge was called."
        if scoring["recorded"]
        else f"The judges were live: {names}.",
    ]
    if failed := cascade["f1"].failed:
        sentences.append(f"Left out for want of a verdict: {failed:,} rows.")
    return sentences


def _tables(
    replay: Replay, rows: _Rows, points: dict[str, Point], curve: dict[float, Point]
) -> list[Table]:
    shown = {key: title for key, title in _COLUMNS.items() if key in curve[1]}
    stages = [record["evidence"].get("stage") for record in rows.records]
    stage = max(("response", "request"), key=stages.count)
    along: list[list[Cell]] = []
    for width, point in curve.items():
        band = widened(replay.bands[stage], width)
        name = "all rows" if math.isinf(width) else f"{band.uncertain:.3f} to {band.confident:.3f}"
        along.append([name + (" (present)" if width == 1 else ""), *map(point.get, shown)])
    note = (
        f"Scores of {stage}s in the band go to judges, as do rows escalated for other reasons. "
        "Choose a band on other rows than those that you report on."
    )
    ways: list[list[Cell]] = [[name, *map(point.get, shown)] for name, point in points.items()]
    return [
        Table("Each way of deciding", ["", *shown.values()], ways),
        Table("The curve", ["Band of doubt", *shown.values()], along, note),
    ]


def _frontier(
    cost: str, label: str, unit: Unit, points: dict[str, Point], curve: dict[float, Point]
) -> Plot:
    def series(*of: Point) -> list[tuple[float, Figure]]:
        return [(point[cost].value or 0.0, point["f1"]) for point in of]

    marked = {"present thresholds": "cascade", "encoder alone": "encoder", "judge all": "panel"}
    drawn = [Series.of("cascade, as the band widens", series(*curve.values()))]
    drawn += [Series.of(name, series(points[key]), "points") for name, key in marked.items()]
    title = "Accuracy-cost frontier" + (", in dollars" if unit == "usd" else "")
    return Plot(title, label, "F1", drawn, x_unit=unit)
