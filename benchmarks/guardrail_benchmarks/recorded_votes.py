"""Choosing among the judges' verdicts that a data file carries."""

from collections.abc import Sequence

from guardrail import InputError
from guardrail_benchmarks.data import Item


def recorded_judges(items: Sequence[Item]) -> list[str]:
    """The names of the judges that have a verdict on some row."""
    return sorted({name for item in items for name, vote in item.votes.items() if vote is not None})


def chosen_judges(names: str, items: Sequence[Item]) -> list[str]:
    """The judges that `--votes` names. Raises `InputError` for one that cannot be used."""
    chosen = [name.strip() for name in names.split(",") if name.strip()]
    present = recorded_judges(items)
    for name in chosen or [""]:
        if name.startswith("human"):
            raise InputError(f"--votes: {name} is a source of the label, so it cannot be a judge")
        if name not in present:
            known = ", ".join(present[:30]) or "none"
            raise InputError(f"--votes: no row has a vote of {name!r} (recorded judges: {known})")
        if chosen.count(name) > 1:
            raise InputError(f"--votes names {name} twice")
    return chosen
