"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail import Guard, InputError
from guardrail.config.guard import Config
from guardrail.config.loading import load_config
from guardrail.guard import cascade_of
from guardrail_adapters.rows.records import parse_json
from guardrail_policies.files.documents import validate_values

ConfigFile = Annotated[Path | None, typer.Option("--config", help="A guardrail.yaml.")]
Judges = Annotated[
    list[str] | None,
    typer.Option("--judge", help="Add a judge: local, local:MODEL, litellm:MODEL or MODEL@URL."),
]
Context = Annotated[
    str | None, typer.Option("--context", help="A JSON object, which your detectors are given.")
]
DataFile = Annotated[
    Path, typer.Argument(help="An audit log with text, JSON Lines, JSON, CSV, Excel or Parquet.")
]
DataFiles = Annotated[list[Path], typer.Argument(help="Data files, or folders of them.")]
PromptColumn = Annotated[str | None, typer.Option(help="The column that holds the prompt.")]
ResponseColumn = Annotated[str | None, typer.Option(help="The column that holds the response.")]
Encoding = Annotated[str | None, typer.Option(help="The file's encoding, if not UTF-8 or UTF-16.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Start again, replacing --out.")]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Report unusable rows and go on without them.")
]

EXIT_BLOCKED = 1
EXIT_ERROR = 2


def load_settings(config: Path | None, judges: list[str] | None = None) -> Config:
    """The config that `--config` names, or the default, with the judges of `--judge` added."""
    settings = load_config(config) if config else Config()
    if not judges:
        return settings
    return validate_values(
        Config, dict(settings) | {"judges": [*settings.judges, *judges]}, "--judge"
    )


def read_context(option: str | None) -> dict[str, Any] | None:
    """Parse the JSON object of `--context`, if it was given."""
    if option is None:
        return None
    context = parse_json(option, "--context")
    if not isinstance(context, dict):
        raise InputError(f"--context must be a JSON object, not {type(context).__name__}")
    return context


@contextmanager
def open_guard(settings: Config) -> Iterator[Guard]:
    """Open a guard for a command, which fails afterwards if the audit log lost any decision."""
    with Guard(**settings.guard_arguments()) as guard:
        logs = cascade_of(guard).services.logs
        yield guard
    for log in logs:
        log.require_complete()
