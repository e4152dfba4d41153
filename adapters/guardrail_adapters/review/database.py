"""The SQLite file that says where each decision stands in a log. It holds no conversation text."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from guardrail.errors import InputError

_APPLICATION_ID = 0x47524958
_FORMAT_VERSION = 1
_WAIT_SECONDS = 60
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    opening TEXT UNIQUE,  -- a hash of its first lines, which renaming and gzip leave as it is
    name TEXT,
    stamp TEXT,           -- its size and time when it was read to its end
    lines INTEGER DEFAULT 0,
    last_start INTEGER DEFAULT 0,
    last_digest TEXT
);
CREATE TABLE IF NOT EXISTS policies (digest TEXT PRIMARY KEY, line BLOB);
CREATE TABLE IF NOT EXISTS kinds (id INTEGER PRIMARY KEY, facts TEXT UNIQUE);
CREATE TABLE IF NOT EXISTS faults (file INTEGER, line INTEGER, message TEXT, UNIQUE (file, line));
CREATE TABLE IF NOT EXISTS decisions (
    name TEXT PRIMARY KEY, kind INTEGER, score REAL, file INTEGER, line INTEGER, start INTEGER
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_kind ON decisions (kind, name);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT_VERSION};
COMMIT;
"""


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open or make the index. A failure inside the block is an `InputError` that names it."""
    try:
        path.touch(0o640)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}; give --labels in a folder that you can write"
        ) from None
    try:
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS)) as database:
            (application,) = database.execute("PRAGMA application_id").fetchone()
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if not path.stat().st_size:
                database.executescript(_TABLES)
            elif (application, version) != (_APPLICATION_ID, _FORMAT_VERSION):
                raise sqlite3.DatabaseError(f"not an index of version {_FORMAT_VERSION}")
            yield database
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}; move it away, and the index is made again") from None
