"""Groups of options that the suites share. This module is imported by every `guardrail` command."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail_adapters.cli import options

Out = Annotated[Path, typer.Option(help="The run's folder. Run the same command again to resume.")]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        help="What to measure: cascade, rules, encoder, encoder-full, cascade:MODEL, "
        "encoder:MODEL, judges, judge:NAME, python:MODULE:FUNCTION or moderation:[MODEL@]URL. "
        "Repeat it for several.",
    ),
]


@dataclass(frozen=True)
class DataOptions:
    """The options that say which rows to read."""

    data: Annotated[
        list[str] | None,
        typer.Option(help="A file, a folder or a public set's name. Repeat it for several."),
    ] = None
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first N rows.")] = None
    seed: Annotated[int | None, typer.Option(help="Draw the --limit rows at random.")] = None
    prompt_column: options.PromptColumn = None
    response_column: options.ResponseColumn = None
    encoding: options.Encoding = None
    skip_bad_rows: options.SkipBadRows = False


@dataclass(frozen=True)
class GuardOptions:
    """The options that set up the guard, or another guardrail, to be measured."""

    config: options.ConfigFile = None
    judge: options.Judges = None
    api_key_env: Annotated[
        str | None, typer.Option(help="The variable that holds a moderation endpoint's key.")
    ] = None
    usd_per_call: Annotated[
        float | None, typer.Option(min=0, help="The price of an endpoint's or a callable's check.")
    ] = None


@dataclass(frozen=True)
class Cap:
    """The options that limit what a run may spend."""

    max_usd: Annotated[float | None, typer.Option(min=0, help="Stop before spending more.")] = None
    max_calls: Annotated[
        int | None, typer.Option(min=0, help="Stop before calling judges more often.")
    ] = None
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Show the calls and their price, and make none.")
    ] = False


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as options of their own."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flat += inspect.signature(parameter.annotation).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def grouped(**given: Any) -> None:
        built = {
            name: group(**{field: given.pop(field) for field in group.__dataclass_fields__})
            for name, group in groups.items()
        }
        command(**given, **built)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    grouped.__dict__["__signature__"] = inspect.Signature(keywords)
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouped
