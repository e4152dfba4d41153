"""Opening a SQLite file that several processes share."""

import sqlite3
import time

_BUSY_SECONDS = 2


def connect(file: str, schema: str) -> sqlite3.Connection:
    """Open the file in write-ahead mode, and run the `schema` script on it."""
    db = sqlite3.connect(file, _BUSY_SECONDS, isolation_level="IMMEDIATE", check_same_thread=False)
    give_up = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {schema}")
            return db
        except sqlite3.Error as error:
            # Changing the journal mode does not wait for another process that is doing the same.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                db.close()
                raise
            time.sleep(0.01)
