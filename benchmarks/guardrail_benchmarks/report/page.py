"""report.html: one file, with no script and nothing to fetch."""

import json
from collections.abc import Sequence
from html import escape
from importlib import resources

from guardrail_adapters.cli.terminal import inert
from guardrail_benchmarks.provenance import describe_hardware
from guardrail_benchmarks.report import plots
from guardrail_benchmarks.results import Cell, Figure, Results, Table, show
from guardrail_benchmarks.run import Manifest

_LONGEST_OPEN_TABLE = 14
_HEAD = """<!doctype html><html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def page(runs: Sequence[tuple[Manifest, Results]]) -> str:
    """One HTML page for the runs: their summaries, then their plots, then their tables."""
    title = escape(f"Guardrail benchmark: {', '.join(dict.fromkeys(m.suite for m, _ in runs))}")
    style = resources.files(__package__).joinpath("style.css").read_text("utf-8")
    answers = "".join(_answer(manifest, results) for manifest, results in runs)
    figures = "".join(plots.figure(plot) for _, results in runs for plot in results.plots)
    details = "".join(_detail(manifest, results) for manifest, results in runs)
    return inert(
        f"{_HEAD}<title>{title}</title><style>{style}</style></head><body><main><h1>{title}</h1>"
        f'{answers}<div class="plots">{figures}</div>{details}'
        "<footer>Ranges are 95% intervals from 2,000 resamples of request groups, or of spells "
        "of time for timings. n is the denominator; failed verdicts are counted apart from it."
        "</footer></main></body></html>"
    )


def _name(manifest: Manifest) -> str:
    files = (manifest.settings.get("data") or {}).get("files", [])
    on = f" on {len(files)} files" if len(files) > 2 else f" on {' and '.join(files)}"
    return escape(manifest.suite.title() + (on if files else ""))


def _answer(manifest: Manifest, results: Results) -> str:
    sentences = "".join(f"<p>{escape(sentence)}</p>" for sentence in results.summary)
    return f'<section class="answer"><h2>{_name(manifest)}</h2>{sentences}</section>'


def _detail(manifest: Manifest, results: Results) -> str:
    tables = "".join(_table(table) for table in results.tables if table.rows)
    licences = (manifest.settings.get("data") or {}).get("licences", [])
    about = f"Measured {manifest.started} on {describe_hardware(manifest.hardware)}."
    provenance = json.dumps(manifest.model_dump(), indent=1, ensure_ascii=False)
    return (
        f"<section><h2>{_name(manifest)}, in detail</h2>{tables}"
        f'<p class="note">{escape(" ".join([about, *licences]))}</p>'
        f"<details><summary>Versions, settings and digests</summary><pre>{escape(provenance)}</pre>"
        "</details></section>"
    )


def _table(table: Table) -> str:
    words = [
        all(isinstance(row[index], str | None) for row in table.rows)
        for index in range(len(table.columns))
    ]
    kinds = [' class="words"' if is_words else "" for is_words in words]
    head = "".join(f"<th{k}>{escape(c)}</th>" for k, c in zip(kinds, table.columns, strict=True))
    body = "".join(_row(row, kinds) for row in table.rows)
    folded = len(table.rows) > _LONGEST_OPEN_TABLE
    title = escape(table.title) + (f" ({len(table.rows)} rows)" if folded else "")
    return (
        f"<details{'' if folded else ' open'}><summary>{title}</summary>"
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
        f'</div><p class="note">{escape(table.note)}</p></details>'
    )


def _row(row: Sequence[Cell], kinds: Sequence[str]) -> str:
    cells = (f"<td{kind}>{_cell(cell)}</td>" for kind, cell in zip(kinds, row, strict=True))
    return f"<tr>{''.join(cells)}</tr>"


def _cell(cell: Cell) -> str:
    if cell is None:
        return ""
    if isinstance(cell, str):
        return escape(cell)
    if not isinstance(cell, Figure):
        return f"{cell:,}"
    under = []
    if cell.low is not None:
        under.append(f"{show(cell.low, cell.unit)} to {show(cell.high, cell.unit)}")
    counts = [f"n={cell.n:,}"] if cell.n and cell.unit == "share" else []
    if cell.failed:
        counts.append(f"{cell.failed:,} failed")
    if counts:
        under.append(", ".join(counts))
    return cell.brief + "".join(f"<small>{line}</small>" for line in under)
