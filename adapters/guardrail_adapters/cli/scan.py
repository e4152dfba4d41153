"""`guardrail scan`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from guardrail import ConfigError, Decision
from guardrail_adapters.cli import options
from guardrail_adapters.cli.batch import Checker, Record, decide_into
from guardrail_adapters.cli.resumable_output import Journal
from guardrail_adapters.cli.terminal import note
from guardrail_adapters.ray.engine import cluster_guard
from guardrail_adapters.rows.reader import RowFile
from guardrail_adapters.rows.records import Columns, Row

_COUNTED = (
    "allow", "flag", "redact", "block", "would flag", "would redact", "would block", "escalated",
    "degraded", "errors",
)  # fmt: skip


class _BareRows(RowFile):
    """Without the columns that a scan ignores, since many rows wait in memory for a cluster."""

    def __iter__(self) -> Iterator[Row]:
        return (replace(row, fields={"id": row.id}) for row in super().__iter__())


def scan(
    file: options.DataFile,
    out: Annotated[Path, typer.Option(help="Where the decisions go, one a line; - is stdout.")],
    config: options.ConfigFile = None,
    judge: options.Judges = None,
    prompt_column: options.PromptColumn = None,
    response_column: options.ResponseColumn = None,
    encoding: options.Encoding = None,
    overwrite: options.Overwrite = False,
    engine: Annotated[
        Literal["local", "ray"],
        typer.Option(help="ray uses the cluster at RAY_ADDRESS, or starts one here."),
    ] = "local",
    workers: Annotated[
        int | None, typer.Option(min=1, help="The most Ray workers. By default, all that fit.")
    ] = None,
) -> None:
    """Check every row of a file. Run it again to resume. Exit status 2 if any row was bad."""
    if workers and engine != "ray":
        raise ConfigError("--workers needs --engine ray")
    columns = Columns(prompt_column, response_column)
    settings = options.load_settings(config, judge)
    if settings.audit and Path(settings.audit.path).resolve() == file.resolve():
        note(f"{file} is the config's own audit log, so this scan is not logged")
        settings = settings.model_copy(update={"audit": None})
    with ExitStack() as stack:
        guard = stack.enter_context(options.open_guard(settings))
        journal = Journal(
            out, file, f"scan {guard.digest} {columns} {encoding}", "action", overwrite
        )
        checker: Checker = guard
        if engine == "ray":
            guard.close()  # it has shown that the settings work, and what the workers must match
            checker = stack.enter_context(
                cluster_guard(settings, guard.policy, guard.digest, workers)
            )
        started = time.perf_counter()
        rows = _BareRows(file, columns, encoding, note)
        counts = decide_into(journal, checker, rows, _record, _tags)
    rate = (counts["rows"] - counts["resumed"]) / (time.perf_counter() - started)
    summary = ", ".join(f"{name} {counts[name]:,}" for name in _COUNTED if counts[name])
    note(f"{counts['rows']:,} rows ({rate:,.1f} a second): {summary}")
    raise typer.Exit(options.EXIT_ERROR if counts["errors"] else 0)


def _record(row: Row, decision: Decision) -> Record:
    """A record's `id` is its row's, so the decision's own takes another name."""
    return {**decision.model_dump(mode="json", exclude={"id"}), "decision_id": decision.id}


def _tags(record: Record) -> Iterator[str]:
    yield from (record["action"], record["status"])
    if record["escalation"]:
        yield "escalated"
    if (shadow := record.get("shadow")) and shadow["action"] != record["action"]:
        yield f"would {shadow['action']}"
