"""The command's entry point."""

import sys
import traceback
import warnings
from importlib.metadata import entry_points
from typing import Annotated

import typer

from guardrail import GuardrailError, __version__
from guardrail_adapters.cli import (
    calibrate,
    check,
    conformance,
    doctor,
    label,
    policy,
    replay,
    review,
    scan,
    serve,
    train,
)
from guardrail_adapters.cli.options import EXIT_ERROR
from guardrail_adapters.cli.terminal import note

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_COMMANDS = (
    check.check,
    scan.scan,
    serve.serve,
    replay.replay,
    review.review,
    doctor.doctor,
    conformance.conformance,
    calibrate.calibrate,
    label.label,
    train.train,
)
for command in _COMMANDS:
    app.command()(command)
app.add_typer(policy.app, name="policy")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"guardrail {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Keep harmful LLM output away from your users."""


def add_plugins() -> None:
    """Add the commands that other packages register under `guardrail.commands`."""
    for plugin in entry_points(group="guardrail.commands"):
        app.add_typer(plugin.load(), name=plugin.name)


def main() -> None:
    """Run the command line. Any failure is reported on standard error, with exit status 2."""
    # Exit status 1 means "blocked", so no failure may end with Python's default of 1.
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"  # type: ignore[assignment, unused-ignore]
    try:
        if {command.__name__ for command in _COMMANDS}.isdisjoint(sys.argv[1:2]):
            add_plugins()  # which takes time that `check` cannot spare
        app(prog_name="guardrail")
    except GuardrailError as error:
        note(f"error: {error}")
    except OSError as error:
        note(f"error: {error.filename or 'cannot read or write'}: {error.strerror}")
    except Exception as error:
        # The message is left out because it could quote the conversation.
        note("".join(traceback.format_tb(error.__traceback__)))
        note(f"error: unexpected {type(error).__name__}; please report it")
    sys.exit(EXIT_ERROR)
