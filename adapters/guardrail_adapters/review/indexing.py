"""Bringing the index up to date with a log that grows, rotates and is gzipped."""

import gzip
import hashlib
import json
import os
import re
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from guardrail.audit.files import is_unfinished
from guardrail.audit.labels import decision_name
from guardrail.audit.reading import MOST_LINE_BYTES, Fault, log_files, read_line, unzipped
from guardrail.audit.records import FORMAT_VERSION
from guardrail.errors import InputError
from guardrail_adapters.review.filters import Kind
from guardrail_policies.schema import Policy

Progress = Callable[[str, int, int], None]
"""Is told a file's name, how many of its bytes are read, and its size."""

GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)

_LINES_A_COMMIT = 20_000
_OPENING_LINES = 2
"""Files may start with the same policy, but the next line has a time and an id."""
_NAME = re.compile(r"\d{8}T\d{9}-[0-9a-f]+$", re.ASCII)
_DAMAGE = (ValueError, RecursionError, KeyError, TypeError, AttributeError)


class Indexer:
    """Reads what is new in a log's files. Work that was interrupted is taken up again."""

    def __init__(self, log: Path, database: sqlite3.Connection) -> None:
        self._log = log
        self._database = database
        self._kind_ids: dict[tuple[Any, ...], int] = {}

    def catch_up(self, progress: Progress = lambda *_: None) -> None:
        """Index every new line, and forget the files that are gone."""
        paths = log_files(self._log)
        present: set[int | None] = set()
        for path in paths:
            if path.suffix == ".gz" and path.with_suffix("") in paths:  # still being gzipped
                continue
            with suppress(FileNotFoundError), path.open("rb") as raw, self._database:
                present.add(self._index_file(path, raw, progress))
        for (file,) in self._database.execute("SELECT id FROM files").fetchall():
            if file not in present:
                self.forget(file)

    def forget(self, file: int) -> None:
        """Drop all that is known of a file."""
        with self._database:
            self._database.execute("DELETE FROM decisions WHERE file = ?", [file])
            self._database.execute("DELETE FROM faults WHERE file = ?", [file])
            self._database.execute("DELETE FROM files WHERE id = ?", [file])

    def _index_file(self, path: Path, raw: Any, progress: Progress) -> int | None:
        status = os.fstat(raw.fileno())
        stamp = f"{status.st_size} {status.st_mtime_ns}"
        content = unzipped(raw)
        try:
            opening = [content.readline(MOST_LINE_BYTES) for _ in range(_OPENING_LINES)]
        except GZIP_ERRORS:
            raise InputError(f"{path}: the gzip data is cut off or damaged") from None
        if not opening[-1] or is_unfinished(opening[-1]):
            return None
        file, known_stamp, lines, last_start, last_digest = self._row_of(path, opening)
        if known_stamp == stamp:
            return int(file)
        content.seek(0)
        if lines and _digest_at(content, last_start) != last_digest:  # it was edited
            self.forget(file)
            raw.seek(0)
            return self._index_file(path, raw, progress)

        def report() -> None:
            progress(path.name, min(raw.tell(), status.st_size), status.st_size)

        self._read_on(path, file, content, lines, report)
        self._database.execute("UPDATE files SET stamp = ? WHERE id = ?", [stamp, file])
        return int(file)

    def _row_of(self, path: Path, opening: list[bytes]) -> Any:
        digest = _digest(b"".join(line.strip() for line in opening))
        select = "SELECT id, stamp, lines, last_start, last_digest FROM files WHERE opening = ?"
        row = self._database.execute(f"{select} AND name = ?", [digest, path.name]).fetchone()
        if row is None:
            self._database.execute(
                "INSERT INTO files (opening, name) VALUES (?, ?) "
                "ON CONFLICT (opening) DO UPDATE SET name = excluded.name",
                [digest, path.name],
            )
            row = self._database.execute(select, [digest]).fetchone()
        return row

    def _read_on(
        self, path: Path, file: int, content: Any, number: int, report: Callable[[], None]
    ) -> None:
        """Index from the present position, above which stand `number` lines."""
        self._database.execute("DELETE FROM faults WHERE file = ? AND line > ?", [file, number])
        end = content.tell()
        last = b""
        try:
            while (line := content.readline(MOST_LINE_BYTES)) and not is_unfinished(line):
                number += 1
                if len(line) == MOST_LINE_BYTES:
                    limit = f"{MOST_LINE_BYTES:,} bytes a line"
                    raise InputError(f"{path}:{number}: past the limit of {limit}")
                self._index_line(line, file, number, end)
                last = line
                end += len(line)
                if number % _LINES_A_COMMIT == 0:
                    self._note_position(file, number, end, last)
                    self._database.commit()
                    report()
        except GZIP_ERRORS:
            self._add_fault(file, number + 1, "the gzip data is cut off or damaged")
        if last:
            self._note_position(file, number, end, last)
        if number >= _LINES_A_COMMIT:
            report()

    def _note_position(self, file: int, lines: int, end: int, last: bytes) -> None:
        self._database.execute(
            "UPDATE files SET lines = ?, last_start = ?, last_digest = ? WHERE id = ?",
            [lines, end - len(last), _digest(last), file],
        )

    def _index_line(self, line: bytes, file: int, number: int, start: int) -> None:
        # A decision is validated when it is shown. Doing so here would take far longer.
        try:
            name, kind, score = self._summary(json.loads(line))
        except _DAMAGE:
            if line.strip():
                self._index_other_line(line, file, number)
            return
        if not _NAME.match(name):
            self._add_fault(file, number, "time is not in the form 2026-03-01T14:30:00.000Z")
            return
        self._database.execute(
            "INSERT OR IGNORE INTO decisions VALUES (?, ?, ?, ?, ?, ?)",
            (name, kind, score, file, number, start),
        )

    def _summary(self, fields: dict[str, Any]) -> tuple[str, int, float | None]:
        """A decision's name, kind and score. Any other line raises one of `_DAMAGE`."""
        if fields["kind"] != "decision" or fields["format_version"] != FORMAT_VERSION:
            raise ValueError("not a decision")
        enforced = fields.get("shadow") or fields
        facts = {
            "stage": fields["stage"],
            "action": fields["action"],
            "shadow_action": enforced["action"],
            "rules": tuple(enforced["rules"]),
            "matched": tuple(enforced["matched"]),
            "key": fields.get("key"),
            "has_text": fields.get("texts") is not None,
        }
        name = decision_name(fields["time"], fields["id"], fields["coverage"])
        score = None if fields["score"] is None else float(fields["score"])
        return name, self._kind_id(facts), score

    def _kind_id(self, facts: dict[str, Any]) -> int:
        values = tuple(facts.values())
        if values not in self._kind_ids:
            stored = [Kind.model_validate(facts).model_dump_json()]
            self._database.execute("INSERT OR IGNORE INTO kinds (facts) VALUES (?)", stored)
            self._database.commit()  # or a rollback would leave its id in the cache
            found = self._database.execute("SELECT id FROM kinds WHERE facts = ?", stored)
            self._kind_ids[values] = found.fetchone()[0]
        return self._kind_ids[values]

    def _index_other_line(self, line: bytes, file: int, number: int) -> None:
        policies: dict[str, Policy] = {}
        read = read_line(line, "", policies)
        for digest in policies:
            self._database.execute("INSERT OR IGNORE INTO policies VALUES (?, ?)", [digest, line])
        if isinstance(read, Fault):
            self._add_fault(file, number, read.message)

    def _add_fault(self, file: int, number: int, message: str) -> None:
        storable = message.encode(errors="backslashreplace").decode()
        self._database.execute(
            "INSERT OR REPLACE INTO faults VALUES (?, ?, ?)", [file, number, storable]
        )


def _digest(line: bytes) -> str:
    return hashlib.sha256(line.strip()).hexdigest()


def _digest_at(content: Any, start: int) -> str | None:
    try:
        content.seek(start)
        return _digest(content.readline(MOST_LINE_BYTES))
    except GZIP_ERRORS:
        return None
