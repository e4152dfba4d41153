"""An audit log with its index and its labels."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from guardrail.audit.gap_marks import gap_marks
from guardrail.audit.label_file import LabelFile
from guardrail.audit.labels import name_of
from guardrail.audit.reading import MOST_LINE_BYTES, Entry, Fault, log_files, read_line, unzipped
from guardrail.errors import InputError
from guardrail_adapters.review.database import open_database
from guardrail_adapters.review.indexing import GZIP_ERRORS, Indexer, Progress
from guardrail_adapters.review.search import Place, Search
from guardrail_adapters.rows.log_rows import TURN_TEXT_ON
from guardrail_adapters.rows.reader import RowFile
from guardrail_policies.schema import Policy

_MOST_FAULTS_NAMED = 5


class ReviewedLog:
    """Finds a log's decisions by filter or by name. The log itself is only ever read."""

    def __init__(self, path: Path, database: sqlite3.Connection, labels: LabelFile) -> None:
        self.path = path
        self.labels = labels
        self._database = database
        self._indexer = Indexer(path, database)
        self._policies: dict[str, Policy] = {}

    def catch_up(self, progress: Progress = lambda *_: None) -> None:
        """Index what the log has gained."""
        self._indexer.catch_up(progress)
        for digest, line in self._database.execute("SELECT * FROM policies").fetchall():
            if digest not in self._policies:
                read_line(line, "", self._policies)

    def search(self) -> Search:
        """A view of the index and the labels as they are now."""
        return Search(self._database, self.labels.current())

    def remarks(self) -> list[str]:
        """What the reviewer should know is missing: damaged lines, gaps and text."""
        named = self._database.execute(
            "SELECT name, line, message FROM faults JOIN files ON id = file "
            "ORDER BY file, line LIMIT ?",
            [_MOST_FAULTS_NAMED],
        )
        remarks = [f"{name}:{line}: {message}" for name, line, message in named]
        (faults,) = self._database.execute("SELECT count(*) FROM faults").fetchone()
        if faults > len(remarks):
            remarks.append(f"{faults - len(remarks):,} more; `guardrail replay` lists them")
        remarks += [f"{mark.name}: decisions are missing" for mark in gap_marks(self.path)]
        if not all(kind.has_text for kind in self.search().kinds.values()):
            remarks.append(f"some decisions were logged without text; to see it, {TURN_TEXT_ON}")
        return remarks

    def place_of(self, name: str) -> Place | None:
        """Where the decision of this name stands, if the log holds it."""
        if not name.isascii():
            return None
        query = "SELECT name, file, line, start FROM decisions WHERE name = ?"
        row = self._database.execute(query, [name]).fetchone()
        return Place(*row) if row else None

    def entry(self, name: str) -> Entry:
        """The decision of this name. Raises `InputError` if it is gone or damaged."""
        # Its file may have been rotated since it was indexed, or else edited.
        for attempt in ("as indexed", "caught up", "indexed again"):
            place = self.place_of(name)
            if place is None:
                break
            (read,) = self._entries_in(place.file, [place])
            if isinstance(read, Entry):
                return read
            if attempt == "indexed again":
                raise InputError(f"{read.place}: {read.message}")
            if attempt == "caught up":
                self._indexer.forget(place.file)
            self.catch_up()
        raise InputError(f"{self.path} holds no such decision")

    def entries(self, places: Iterable[Place]) -> Iterator[Entry | Fault]:
        """The decision at each place. In the log's own order, a gzipped file is unzipped once."""
        for file, own in groupby(places, key=lambda place: place.file):
            self.catch_up()  # the log may have been rotated while the files before were read
            yield from self._entries_in(file, own)

    def _entries_in(self, file: int, places: Iterable[Place]) -> Iterator[Entry | Fault]:
        known = self._database.execute("SELECT name FROM files WHERE id = ?", [file]).fetchone()
        if known is not None:
            path = self.path.with_name(known[0])
            with suppress(FileNotFoundError), path.open("rb") as raw:
                content = unzipped(raw)
                yield from (self._read(path, content, place) for place in places)
                return
        for place in places:
            yield Fault(f"{self.path}: {place.name}", "damaged", "its file is gone")

    def _read(self, path: Path, content: Any, place: Place) -> Entry | Fault:
        where = f"{path}:{place.line}"
        read: Entry | Fault | None = None
        with suppress(*GZIP_ERRORS):
            content.seek(place.start)
            read = read_line(content.readline(MOST_LINE_BYTES), where, self._policies)
        if read is None or (isinstance(read, Entry) and name_of(read.record) != place.name):
            return Fault(where, "damaged", "the file has changed since it was indexed")
        return read


@contextmanager
def open_reviewed_log(path: Path, labels: Path, progress: Progress) -> Iterator[ReviewedLog]:
    """Open a log, and bring its index up to date. That is kept in the folder of the labels."""
    files = log_files(path)
    if not files:
        raise InputError(f"{path}: no such file")
    for file in files:
        file.open("rb").close()  # so that a lack of permission is named as that
    if not any(file.stat().st_size for file in files):
        raise InputError(f"{path} holds no decisions yet")
    if not RowFile(path).is_log:
        raise InputError(f"{path} is not an audit log")
    label_file = LabelFile(labels)
    with open_database(labels.with_name(f"{path.name}.index")) as database:
        log = ReviewedLog(path, database, label_file)
        log.catch_up(progress)
        yield log
