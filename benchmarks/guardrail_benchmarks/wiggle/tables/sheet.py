"""Filling in results, so that each figure is both named for `compare` and shown in a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from guardrail_benchmarks.results import Cell, Figure, Results, Table


@dataclass
class Sheet:
    """A table that is being filled in, with a name for each of its figures."""

    title: str
    keys: Sequence[str]
    """The headings of the columns that say what a row is."""
    headings: Mapping[str, str]
    """Of the other columns, by the last step of their figures' names."""
    note: str
    rows: list[list[Cell]] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)

    def add(self, keys: Sequence[str], name: str | None, cells: Mapping[str, Cell]) -> None:
        """Add a row, with its figures named under `name`. With None, they are only shown."""
        shown = {column: cells.get(column) for column in self.headings}
        self.rows.append([*keys, *shown.values()])
        for column, cell in shown.items():
            # The baseline's figures stand beside many rows, but have one name, given elsewhere.
            if name and isinstance(cell, Figure) and not column.startswith("baseline_"):
                self.figures[f"{name}/{column}"] = cell

    def file_in(self, results: Results) -> None:
        """Add the table and its figures to the results, unless it is empty."""
        if self.rows:
            columns = [*self.keys, *self.headings.values()]
            results.tables.append(Table(self.title, columns, self.rows, self.note))
            results.figures |= self.figures
