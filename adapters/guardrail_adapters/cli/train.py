"""`guardrail train`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from guardrail import InputError
from guardrail._runtime.extras import needs_extra
from guardrail.training.labelled import LabelledRow, fleiss_kappa, is_confident, labelled_row
from guardrail.training.recipe import Recipe
from guardrail_adapters.cli import options
from guardrail_adapters.cli.bad_rows import BadRows
from guardrail_adapters.cli.terminal import ProgressBars, note, say
from guardrail_adapters.rows.reader import RowFile, data_files
from guardrail_adapters.rows.records import Columns
from guardrail_policies.files.documents import Document, validate_values


def _share(text: str) -> Any:
    return typer.Option(min=0, max=1, help=text)


def train(
    data: options.DataFiles,
    out: Annotated[Path, typer.Option(help="The model folder to write.")] = Path("guardrail-model"),
    recipe: Annotated[Path | None, typer.Option(help="A YAML file of settings.")] = None,
    base: Annotated[
        str | None, typer.Option(help="`default`, a model folder, or a ModernBERT on the Hub.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data; 3 if not set.")] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option()] = "auto",
    min_agreement: Annotated[float, _share("Keep rows where this share of judges agree.")] = 0,
    min_safe_agreement: Annotated[float | None, _share("The same for safe rows only.")] = None,
    prompt_column: options.PromptColumn = None,
    response_column: options.ResponseColumn = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
) -> None:
    """Fine-tune an encoder on labelled rows. Run it again to resume."""
    settings = Document(recipe).validate(Recipe) if recipe else Recipe()
    given = {"base": base, "epochs": epochs}
    flags = {key: value for key, value in given.items() if value is not None}
    settings = validate_values(Recipe, settings.model_dump(exclude_unset=True) | flags, "train")
    with needs_extra("train", "training"):
        from guardrail.training import run
    bad = BadRows(skip_bad_rows)
    rows = list(read_labelled(data, Columns(prompt_column, response_column), encoding, bad))
    bad.settle()
    safe_share = min_agreement if min_safe_agreement is None else min_safe_agreement
    kept = [row for row in rows if is_confident(row, min_agreement, safe_share)]
    if any(sum(row.votes) for row in rows):
        say(f"Fleiss' kappa: {_kappa(rows)} before filtering, {_kappa(kept)} after")
    with ProgressBars() as bars:
        report = run.train(kept, settings, out, device, bars)
    for part, figures in report.items():
        if isinstance(figures, dict) and "encoder" in figures:
            say(_summary(part, figures))
    say(f"wrote {out}; use it with `encoder: {out}` in guardrail.yaml")


def read_labelled(
    data: list[Path], columns: Columns, encoding: str | None, bad: BadRows
) -> Iterator[LabelledRow]:
    """Yield the usable rows of these files and folders, and report the others to `bad`."""
    for path in data_files(data):
        for row in RowFile(path, columns, encoding, note):
            if bad.passes_over(row):
                continue
            if row.error:
                bad.add(row.file or path, row.line, row.error)
                continue
            try:
                yield labelled_row(row.messages, row.fields)
            except InputError as error:
                bad.add(row.file or path, row.line, error)


def _kappa(rows: list[LabelledRow]) -> str:
    votes = [row.votes for row in rows if sum(row.votes)]
    kappa = fleiss_kappa(votes)
    shown = "undefined" if kappa is None else f"{kappa:.3f}"
    return f"{shown} on {len(votes):,} rows with votes"


def _summary(part: str, figures: dict[str, Any]) -> str:
    baseline = figures.get("baseline")
    return (
        f"{part.replace('_', ' ')} ({figures['rows']:,}): AUROC {figures['encoder']['auroc']:.3f}"
        + (f" (word n-grams: {baseline['auroc']:.3f})" if baseline else "")
        + f", recall {figures['recall']:.1%}, false alarms {figures['false_alarms']:.1%}"
    )
