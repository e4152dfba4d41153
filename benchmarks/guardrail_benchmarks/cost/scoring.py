"""From measured times, tokens and escalations, and the user's prices, to dollars."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from guardrail_benchmarks.bootstrap import Bootstrap, Floats, ratio
from guardrail_benchmarks.cost.bill import add_bill, reasons_of
from guardrail_benchmarks.provenance import describe_hardware, if_busy
from guardrail_benchmarks.results import Cell, Figure, Plot, Results, Series, Table, show
from guardrail_benchmarks.run import Record, Run

_USD_A_THREAD_HOUR = 0.05
_USD_A_MILLION_TOKENS = 0.20
_CHARACTERS_A_TOKEN = 4
_ANSWER_TOKENS = 5
_MS_AN_HOUR = 3_600_000
_WAYS = {"encoder": "Encoder only", "cascade": "Cascade", "judge_everything": "Judge everything"}


class _Tariff:
    """The prices in force, and a note of each that had to be assumed."""

    def __init__(self, given: Mapping[str, Any], threads: int) -> None:
        self.given = given
        self.assumed: dict[str, None] = {}
        self.hour: float = given["usd_per_hour"]
        if self.hour is None:
            self.hour = _USD_A_THREAD_HOUR * threads
            price = f"{show(self.hour, 'usd')} an hour for this machine (--usd-per-hour)"
            self.assumed[price] = None

    def machine(self, milliseconds: Any) -> Any:
        return milliseconds / _MS_AN_HOUR * self.hour

    def tokens(self, read: Any, written: Any) -> Any:
        reading = self.given["usd_per_million_input_tokens"]
        writing = self.given["usd_per_million_output_tokens"]
        if reading is None:
            reading = _USD_A_MILLION_TOKENS
            price = f"{show(reading, 'usd')} a million tokens (--usd-per-million-input-tokens)"
            self.assumed[price] = None
        return (read * reading + written * (reading if writing is None else writing)) / 1e6

    def judge_call(self, record: Record, judge: Mapping[str, Any]) -> float:
        read = record["input_tokens"] or record["characters"] / _CHARACTERS_A_TOKEN
        if (judge["input"], judge["output"]) != (None, None):
            priced = read * (judge["input"] or 0) + record["output_tokens"] * (judge["output"] or 0)
            return float(priced / 1e6)
        if judge["in_process"]:
            return float(self.machine(record["wall_ms"]))
        return float(record["usd"] or self.tokens(read, record["output_tokens"]))


def score(run: Run) -> Results:
    """The results of a cost run, at the prices in its manifest."""
    by_target: dict[str, list[Record]] = {}
    for record in run.records:
        by_target.setdefault(record["target"], []).append(record)
    rows = by_target["encoder"]
    given = run.manifest.scoring
    tariff = _Tariff(given, run.manifest.hardware["threads"])
    bootstrap = Bootstrap([row["group"] for row in rows])

    def mean(values: Any) -> Floats:
        return ratio(bootstrap.sums(values), bootstrap.sums([1] * len(rows)))

    wanted = np.array([bool(reasons_of(row)) for row in rows])
    milliseconds = mean([row["wall_ms"] for row in rows])
    panel = _panel_usd(rows, by_target, tariff)
    stated = given["escalation_rate"]
    encoder = tariff.machine(milliseconds)
    judges = mean(panel)
    escalations = mean(panel * wanted) if stated is None else judges * stated
    escalated = (
        bootstrap.rate(wanted, better="lower") if stated is None else Figure(stated, "share")
    )

    results = Results()
    figures = results.figures
    figures["cascade/escalated"] = escalated
    figures["encoder/throughput"] = bootstrap.figure(1000 / milliseconds, "per_second", "higher")
    for name, usd in zip(_WAYS, (encoder, encoder + escalations, judges), strict=True):
        figures |= _priced(name, bootstrap, usd)
    others = [name for name in by_target if name.startswith(("python:", "moderation:"))]
    for name in others:
        figures |= _other(name, by_target[name], tariff)
    million = {name: figures[f"{name}/usd_per_million"] for name in (*_WAYS, *others)}
    results.headline = {
        "escalation_rate": escalated.value,
        "usd_per_million": {name: figure.value for name, figure in million.items()},
    }
    results.summary = _summary(run, figures, tariff, by_target)
    cells: list[list[Cell]] = [
        [_WAYS.get(name, name), figure, figures[f"{name}/checks_per_second_per_dollar_hour"]]
        for name, figure in million.items()
    ]
    columns = ["", "A million checks", "Checks a second for each dollar an hour"]
    note = "The machine is taken to be fully used, and every judge to be called on an escalation."
    results.tables.append(Table("Cost", columns, cells, note))
    results.plots.append(_by_escalation(million, escalated))
    if run.settings.get("billed"):
        add_bill(results, run, tariff.machine(1), panel)
    return results


def _panel_usd(rows: Sequence[Record], by_target: dict[str, list[Record]], tariff: _Tariff) -> Any:
    """What the whole panel would cost on each row."""
    characters = np.array([row["characters"] for row in rows], float)
    if not tariff.given["judges"]:
        each = tariff.tokens(characters / _CHARACTERS_A_TOKEN, _ANSWER_TOKENS)
        return each * tariff.given["panel_size"]
    a_character = 0.0
    for name, judge in tariff.given["judges"].items():
        answered = [r for r in by_target.get(name, []) if r["calls"] and r["harmful"] is not None]
        spent = sum(tariff.judge_call(record, judge) for record in answered)
        # A judge that never answered has an unknown cost, which must not pass for a free one.
        a_character += spent / sum(r["characters"] for r in answered) if answered else np.nan
    return characters * a_character


def _priced(name: str, bootstrap: Bootstrap, usd_a_check: Floats) -> dict[str, Figure]:
    rate = ratio(np.ones_like(usd_a_check), 3_600 * usd_a_check)
    return {
        f"{name}/usd_per_million": bootstrap.figure(usd_a_check * 1e6, "usd", "lower"),
        f"{name}/checks_per_second_per_dollar_hour": bootstrap.figure(rate, "per_second", "higher"),
    }


def _other(name: str, records: Sequence[Record], tariff: _Tariff) -> dict[str, Figure]:
    """The cost of another guardrail. A callable with no price is priced by its time here."""
    price = tariff.given["usd_per_call"]
    if price is not None:
        usd = [price] * len(records)
    else:
        here = name.startswith("python:")
        usd = [tariff.machine(record["wall_ms"]) if here else np.nan for record in records]
    bootstrap = Bootstrap([record["group"] for record in records])
    return _priced(name, bootstrap, ratio(bootstrap.sums(usd), bootstrap.sums([1] * len(usd))))


def _summary(
    run: Run, figures: dict[str, Figure], tariff: _Tariff, by_target: dict[str, list[Record]]
) -> list[str]:
    encoder, cascade, judges = (figures[f"{name}/usd_per_million"].brief for name in _WAYS)
    escalated = figures["cascade/escalated"]
    given = tariff.given
    if given["escalation_rate"] is not None:
        source = "as you stated"
    elif run.settings["data"]:
        source = f"measured on {escalated.n:,} rows"
    else:
        source = "measured on built-in ordinary text; pass --data for the rate of your own traffic"
    sentences = [
        f"A million checks cost {encoder} with the encoder alone, {cascade} with the cascade, and "
        f"{judges} if judges see everything.",
        f"The cascade escalates {escalated}, {source}.",
        f"The encoder makes {figures['encoder/throughput'].value or 0:,.1f} checks a second on "
        f"{describe_hardware(run.manifest.hardware)}.",
    ]
    if not given["judges"]:
        sentences.append(
            f"No judge is configured, so the judges' cost is an estimate for {given['panel_size']} "
            f"of them, at {_CHARACTERS_A_TOKEN} characters a token."
        )
    for name, records in by_target.items():
        if failed := [record["failure"] for record in records if record["harmful"] is None]:
            sentences.append(f"{name} failed on {len(failed):,} of {len(records):,} ({failed[0]}).")
    if tariff.assumed:
        sentences.append(f"Assumed for want of your prices: {'; '.join(tariff.assumed)}.")
    return sentences + if_busy(run.manifest.hardware)


def _by_escalation(million: dict[str, Figure], escalated: Figure) -> Plot:
    encoder = million["encoder"].value or 0
    judges = million["judge_everything"].value
    series = []
    if judges is not None:
        series = [
            Series(
                "cascade, at rows of average length", [(0, encoder), (1, encoder + judges)], "line"
            ),
            Series.of("this traffic", [(escalated.value or 0, million["cascade"])], "points"),
            Series("judge everything", [(0, judges), (1, judges)], "reference"),
        ]
    return Plot("Cost by escalation rate", "Escalated", "A million checks", series, "share", "usd")
