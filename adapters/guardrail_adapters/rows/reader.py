"""The one reader behind every command that takes a data file."""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from guardrail.errors import InputError
from guardrail_adapters.rows.csv_rows import read_csv
from guardrail_adapters.rows.json_rows import read_json, read_json_lines
from guardrail_adapters.rows.records import Columns, Row
from guardrail_adapters.rows.text import Source, open_text

_NO_RESPONSE = "has no response column, so its prompt is checked; --response-column names one"
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")


class RowFile:
    """A data file. Iterate for its rows in order: a bad one has `error` set, and the rest go on.

    Damage that hides where rows begin, such as a cut-off gzip stream, ends it with one last error.
    """

    def __init__(
        self,
        path: Path,
        columns: Columns | None = None,
        encoding: str | None = None,
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.path = path
        self._columns = columns or Columns()
        self._encoding = encoding
        self._note: Callable[[str], None] = lambda message: note(f"{path}: {message}")
        self.size = path.stat().st_size if path.is_file() else 0
        self.bytes_read = 0

    def __iter__(self) -> Iterator[Row]:
        last: Row | None = None
        told = False
        try:
            with self.path.open("rb") as raw, open_text(raw, self._encoding) as text:
                for last in self._rows(Source(text)):
                    if not told and self._lacks_response(last):
                        told = True
                        self._note(f"line {last.line} {_NO_RESPONSE}")
                    with contextlib.suppress(OSError):  # a pipe has no position
                        self.bytes_read = raw.tell()
                    yield last
        except (InputError, OSError, EOFError, zlib.error, UnicodeError) as error:
            cause = _describe(error)
            if last is None:
                raise InputError(f"{self.path}: {cause}") from None
            yield Row(last.line + 1, error=f"{cause}; nothing after this could be read")
        if last is None:
            raise InputError(f"{self.path}: the file has no rows")

    def _lacks_response(self, row: Row) -> bool:
        whole, prompt, response = self._columns.find(row.fields)
        return bool(prompt) and not (row.error or whole or response)

    def _rows(self, source: Source) -> Iterator[Row]:
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        lines = [line.strip() for line in source.head.split("\n") if line.strip()]
        if not lines:
            return iter(())
        looks_like_json = lines[0].startswith(("{", "["))
        named_json = suffix in (".jsonl", ".ndjson", ".json")
        named_csv = suffix in (".csv", ".tsv") and not _is_json(lines[0])
        if named_csv or not (looks_like_json or named_json):
            return read_csv(source, self._columns, self._note)
        one_a_line = lines[0].startswith('{"') and not lines[0].endswith(("[", ",", "{"))
        if len(lines) > 1 and (_is_json(lines[0]) or (one_a_line and _is_json(lines[1]))):
            return read_json_lines(source, self._columns)
        if lines[0] == "[" and _has_a_row_a_line(lines[1:]):
            return read_json_lines(source, self._columns, listed=True)
        spans_lines = lines[0] in ("[", "{") or lines[0].startswith("[{")
        if looks_like_json and (spans_lines or suffix not in (".jsonl", ".ndjson")):
            return read_json(source, self._columns)
        return read_json_lines(source, self._columns)


def data_files(paths: list[Path]) -> list[Path]:
    """Each file as given, and for a folder its data files in order of name."""
    files = []
    for path in paths:
        inside = sorted(path.iterdir()) if path.is_dir() else []
        found = [
            file for file in inside if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        ]
        if path.is_dir() and not found:
            raise InputError(f"{path}: the folder has no {', '.join(_SUFFIXES)} file")
        files += found or [path]
    return files


def _has_a_row_a_line(lines: list[str]) -> bool:
    rows = [line.rstrip(",") for line in lines[:-1]]  # the last may be cut, or the closing bracket
    whole = sum(row.startswith("{") and _is_json(row) and '"role"' not in row[:12] for row in rows)
    return all(row.startswith("{") for row in rows) and whole > len(rows) / 2


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line, strict=False), dict | list)
    except (ValueError, RecursionError):
        return False


def _describe(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, UnicodeError):
        return "the text is not valid in its encoding; see --encoding"
    return getattr(error, "strerror", None) or "the gzip data is damaged or cut off"
