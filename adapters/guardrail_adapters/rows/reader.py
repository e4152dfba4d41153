"""The one reader behind every command that takes a data file."""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from guardrail.audit.reading import log_files, unzipped
from guardrail.errors import InputError
from guardrail_adapters.rows.csv_rows import read_csv
from guardrail_adapters.rows.excel_rows import read_excel
from guardrail_adapters.rows.json_rows import read_json, read_json_lines
from guardrail_adapters.rows.log_rows import kind_of, read_label_rows, read_log_rows
from guardrail_adapters.rows.parquet_rows import read_parquet
from guardrail_adapters.rows.records import Columns, Row
from guardrail_adapters.rows.text import PARQUET_MARK, ZIP_MARK, Source, open_text

_NO_RESPONSE = "has no response column, so its prompt is checked; --response-column names one"
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx")
_HEAD_BYTES = 1 << 16
_OWNER_FILE = "~$"
"""Starts the name of the file that Excel keeps beside an open workbook."""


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
        self._kind = _kind_of(path)
        files = log_files(path) if self.is_log else [path]
        # The libraries that read tables do not tell how far they are.
        is_measured = self._kind in ("log", "text")
        self.size = sum(file.stat().st_size for file in files if is_measured and file.is_file())
        self.bytes_read = 0

    @property
    def is_log(self) -> bool:
        """Whether the file is an audit log."""
        return self._kind == "log"

    def __iter__(self) -> Iterator[Row]:
        last: Row | None = None
        told = False
        self.bytes_read = 0
        try:
            for row in self._read():
                self._refuse_review_sheet(row)
                last = row
                if not told and self._lacks_response(row):
                    told = True
                    self._note(f"line {row.line} {_NO_RESPONSE}")
                yield row
        except (InputError, OSError, EOFError, zlib.error, UnicodeError) as error:
            cause = _describe(error)
            if last is None:
                named = cause.startswith(f"{self.path}:")
                raise InputError(cause if named else f"{self.path}: {cause}") from None
            problem = f"{cause}; nothing after this could be read"
            yield Row(last.line + 1, error=problem, file=last.file)
        if last is None:
            raise InputError(f"{self.path}: the file has no rows")

    def _read(self) -> Iterator[Row]:
        if self._kind in ("log", "labels") and self._columns != Columns():
            raise InputError("it has no columns; leave out --prompt-column and --response-column")
        match self._kind:
            case "log":
                return read_log_rows(self.path, self._note, self._advance)
            case "labels":
                return read_label_rows(self.path, self._note)
            case "excel":
                return read_excel(self.path, self._columns, self._note)
            case "parquet":
                return read_parquet(self.path, self._columns)
        return self._read_text()

    def _read_text(self) -> Iterator[Row]:
        with self.path.open("rb") as raw, open_text(raw, self._encoding) as text:
            source = Source(text)
            if kind_of(source.head.encode(errors="replace")):
                raise InputError("a log or its labels must be a file in UTF-8, and not a pipe")
            for row in self._rows(source):
                with contextlib.suppress(OSError):  # a pipe has no position
                    self.bytes_read = raw.tell()
                yield row

    def _advance(self, byte_count: int) -> None:
        self.bytes_read += byte_count

    def _refuse_review_sheet(self, row: Row) -> None:
        if not self._columns.prompt and "decision" in row.fields and "saved_label" in row.fields:
            raise InputError(
                f"this is a review sheet; save its labels with `guardrail review LOG --read "
                f"{self.path}`, then give LOG here"
            )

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
        listed = sorted(path.iterdir()) if path.is_dir() else []
        inside = [file for file in listed if not file.name.startswith(_OWNER_FILE)]
        found = [
            file for file in inside if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        ]
        if path.is_dir() and not found:
            raise InputError(f"{path}: the folder has no {', '.join(_SUFFIXES)} file")
        files += found or [path]
    return files


def _kind_of(path: Path) -> Literal["text", "log", "labels", "excel", "parquet"]:
    """Tell a file's kind by its first bytes. What is wrong with it shows when it is read."""
    try:
        if path.exists() and not path.is_file():  # a look into a pipe would use it up
            return "text"
        # Just after a rotation, a log's newest file is empty or missing.
        is_empty = not path.exists() or not path.stat().st_size
        first = next(iter(log_files(path)), path) if is_empty else path
        with first.open("rb") as raw:
            content = unzipped(raw)
            head = content.read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error):
        return "text"
    kind = kind_of(head)
    if kind == "log" or is_empty:
        return "log" if kind == "log" else "text"
    if content is raw and head.startswith((ZIP_MARK, PARQUET_MARK)):
        return "excel" if head.startswith(ZIP_MARK) else "parquet"
    return kind or "text"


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
