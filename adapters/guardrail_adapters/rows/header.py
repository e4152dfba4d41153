"""Finding a table's header under any title rows, in a CSV file or a sheet."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from guardrail.errors import InputError
from guardrail_adapters.rows.records import NO_COLUMNS, Columns, column_name

HEADER_WITHIN_LINES = 50


class Header(NamedTuple):
    """The line that names a table's columns."""

    merit: int
    """How much of a conversation its columns hold: 1 for one side, 2 for both."""
    position: int
    """How many lines stand above it."""
    reading: int
    """Which of the line's readings it is."""
    names: list[str]


def column_names(cells: Iterable[str]) -> list[str]:
    """The cells as the names of columns."""
    return [column_name(cell) for cell in cells]


def find_header(lines: Iterable[Iterable[Sequence[str]]], columns: Columns) -> Header | None:
    """The first of the lines that name most of our columns.

    Each line comes as the ways in which it can be split into cells.
    """
    best: Header | None = None
    role_line: int | None = None
    for position, readings in enumerate(lines):
        for reading, cells in enumerate(readings):
            names = column_names(cells)
            whole, _, _ = columns.find(names)
            used = columns.used(names)
            # Below a `role` column these are its values, and not the names of columns.
            if role_line is not None and position > role_line and used in (["user"], ["assistant"]):
                continue
            if "role" in names and role_line is None:
                role_line = position
            merit = 2 if whole else len(used)
            if merit > (best.merit if best else 0):
                best = Header(merit, position, reading, names)
        if best and best.merit > 1:
            break
    return best


def no_header(where: str, columns: Columns) -> InputError:
    """The error for a table in which `find_header` found nothing."""
    if named := [repr(name) for name in (columns.prompt, columns.response) if name]:
        return InputError(f"{where} have no column {' or '.join(named)}")
    return InputError(
        f"{where} have {NO_COLUMNS} column; "
        "name the columns with --prompt-column and --response-column"
    )


def check_header(place: str, names: list[str], columns: Columns) -> None:
    """Raise `InputError` if a column that was asked for is missing, or one is named twice."""
    for name in filter(None, (columns.prompt, columns.response)):
        if column_name(name) not in names:
            raise InputError(f"{place}: the header has no column {name!r}")
    for name in (*columns.used(names), "id", "label"):
        if names.count(name) > 1:
            raise InputError(f"{place}: two columns are named {name!r}")
