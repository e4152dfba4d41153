"""`guardrail label`."""

from pathlib import Path
from typing import Annotated

import typer

from guardrail import ConfigError, Decision, Guard
from guardrail_adapters.cli import options
from guardrail_adapters.cli.batch import Record, decide_into
from guardrail_adapters.cli.resumable_output import Journal
from guardrail_adapters.cli.terminal import note
from guardrail_adapters.rows.reader import RowFile
from guardrail_adapters.rows.records import Columns, Row
from guardrail_policies import load_policy

_KEPT_COLUMNS = ("source", "group", "category", "label", "label_by")


def label(
    data: options.DataFile,
    config: options.ConfigFile = None,
    judge: options.Judges = None,
    out: Annotated[Path, typer.Option(help="Where the rows go, with votes.")] = Path(
        "labelled.jsonl"
    ),
    prompt_column: options.PromptColumn = None,
    response_column: options.ResponseColumn = None,
    encoding: options.Encoding = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Gather every judge's vote on every row, for `guardrail train`. Run it again to resume."""
    settings = options.load_settings(config, judge)
    if not settings.judges:
        raise ConfigError("labelling needs judges: list them in --config, or give --judge")
    # With no encoder and no text rule, every row reaches the panel.
    verdict_only = {"id": "verdict", "match": {"verdict": "harmful"}, "action": "flag"}
    policy = {"rubric": load_policy(settings.policy).rubric, "rules": [verdict_only]}
    columns = Columns(prompt_column, response_column)
    judges = [own.model_dump() for own in settings.judges]
    panel = settings.panel.model_dump() | {"stop_early": False}
    store = settings.store.model_dump()
    with Guard(policy=policy, encoder="none", judges=judges, panel=panel, store=store) as guard:
        journal = Journal(
            out, data, f"label {guard.digest} {columns} {encoding}", "votes", overwrite
        )
        rows = RowFile(data, columns, encoding, note)
        counts = decide_into(journal, guard, rows, _with_votes, _tags)
    note(
        f"{counts['rows']:,} rows written to {out}: {counts['voted']:,} with a quorum of votes, "
        f"{counts['unvoted']:,} without, {counts['errors']:,} bad"
    )
    raise typer.Exit(options.EXIT_ERROR if counts["errors"] or counts["unvoted"] else 0)


def _with_votes(row: Row, decision: Decision) -> Record:
    """Without a quorum the row gets no votes, so that one judge never passes for the panel."""
    kept = {key: row.fields[key] for key in _KEPT_COLUMNS if row.fields.get(key) is not None}
    votes = {vote.judge: vote.verdict for vote in decision.votes if decision.status == "ok"}
    return {
        "format_version": 1,
        "votes": votes,
        "failures": decision.failures,
        **kept,
        "messages": row.messages,
    }


def _tags(record: Record) -> list[str]:
    return ["voted" if record["votes"] else "unvoted"]
