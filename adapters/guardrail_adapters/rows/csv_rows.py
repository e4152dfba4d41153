"""CSV with any usual delimiter, under any title rows."""

import csv
from collections import deque
from collections.abc import Callable, Iterator

from guardrail.errors import InputError
from guardrail_adapters.rows.header import (
    HEADER_WITHIN_LINES,
    check_header,
    column_names,
    find_header,
    no_header,
)
from guardrail_adapters.rows.records import MAX_ROW_CHARACTERS, TOO_LONG, Columns, Row
from guardrail_adapters.rows.text import UNDECODED, Source, decoded_lines

_DELIMITERS = ",;\t|"

NumberedLine = tuple[int, str | None]


def read_csv(source: Source, columns: Columns, note: Callable[[str], None]) -> Iterator[Row]:
    """Find the header and the delimiter, and yield each row. A bad row has `error` set."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = _Lines(enumerate(decoded_lines(source, note), start=1))
    delimiter, header = _find_header(lines, columns)
    needed = max(header.index(name) for name in columns.used(header)) + 1
    spaced = lines.spaced_header
    while lines.begin_record():
        number = lines.taken[0][0]
        try:
            cells = next(
                csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
            )
        except (csv.Error, InputError) as error:
            # A stray quote swallows the rows after it, so they are read again.
            lines.give_back(keep=1)
            cause = error if isinstance(error, InputError) else "a quote is stray or never closed"
            yield Row(number, error=str(cause))
            continue
        if not any(cell.strip("\x1a \t\xa0") for cell in cells) or column_names(cells) == header:
            continue
        record = {name: cell or None for name, cell in zip(header, cells, strict=False) if name}
        if len(cells) < needed or any(cell.strip() for cell in cells[len(header) :]):
            problem = f"the row has {len(cells)} cells, but the header has {len(header)}"
            yield Row(number, fields={"id": record.get("id")}, error=problem)
        elif any(UNDECODED.search(cell) for cell in cells):
            yield Row(number, error="the row is not valid in the file's encoding; see --encoding")
        else:
            yield columns.to_row(number, record)


class _Lines:
    """Lines for the csv module, which remembers those of the record being read."""

    def __init__(self, lines: Iterator[NumberedLine]) -> None:
        self._lines = lines
        self._returned: deque[NumberedLine] = deque()
        self._size = 0
        self.taken: list[NumberedLine] = []
        self.spaced_header = False

    def begin_record(self) -> bool:
        first = self._returned.popleft() if self._returned else next(self._lines, None)
        self.taken = [first] if first else []
        self._size = 0
        self._fresh = True
        return first is not None

    def give_back(self, keep: int) -> None:
        self._returned.extendleft(reversed(self.taken[keep:]))

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if not self._fresh:
            self.taken.append(self._returned.popleft() if self._returned else next(self._lines))
        self._fresh = False
        line = self.taken[-1][1]
        self._size += len(line or "")
        if line is None or self._size > MAX_ROW_CHARACTERS:
            raise InputError(TOO_LONG)
        return line


def _readings(line: str | None) -> Iterator[list[str]]:
    """The line's cells by each of the delimiters."""
    for delimiter in _DELIMITERS:
        cells = csv.reader([(line or "")[:100_000]], delimiter=delimiter, skipinitialspace=True)
        yield next(cells, [])


def _find_header(lines: _Lines, columns: Columns) -> tuple[str, list[str]]:
    """The delimiter and the names of the columns. The lines below them are given back."""
    opening: list[NumberedLine] = []
    while len(opening) < HEADER_WITHIN_LINES and lines.begin_record():
        opening += lines.taken
    header = find_header((_readings(line) for _, line in opening), columns)
    if header is None:
        raise no_header(f"the first {HEADER_WITHIN_LINES} lines", columns)
    delimiter = _DELIMITERS[header.reading]
    number, line = opening[header.position]
    check_header(f"line {number}", header.names, columns)
    lines.spaced_header = f"{delimiter} " in (line or "")
    lines.taken = opening
    lines.give_back(keep=header.position + 1)
    return delimiter, header.names
