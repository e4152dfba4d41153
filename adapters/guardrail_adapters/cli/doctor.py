"""`guardrail doctor`."""

from collections import Counter

import typer

from guardrail_adapters.cli import options
from guardrail_adapters.cli.terminal import say
from guardrail_adapters.doctor import diagnose


def doctor(config: options.ConfigFile = None, judge: options.Judges = None) -> None:
    """Check the config, the encoder, the store and each judge. Exits 0 only if all is well."""
    levels: Counter[str] = Counter()
    for note in diagnose(lambda: options.load_settings(config, judge)):
        levels[note.level] += 1
        say(f"{note.level:<8} {note.subject}: {note.finding}".replace("\n", "\n" + " " * 9))
        if note.advice:
            say(f"{'':<8} {note.advice}")
    raise typer.Exit(int(levels["PROBLEM"] > 0))
