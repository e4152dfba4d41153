"""Counters in a file, shared by the processes of one machine."""

import sqlite3
import time
from collections.abc import Sequence

from guardrail.storage.counters.backend import FORMAT_VERSION, Charge, CounterBackend, fits
from guardrail.storage.sqlite import connect

_TABLE = f"guardrail_counters_v{FORMAT_VERSION}"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS {_TABLE} (name TEXT PRIMARY KEY, total REAL, expires REAL);
CREATE INDEX IF NOT EXISTS {_TABLE}_expiry ON {_TABLE} (expires);
"""


class SqliteCounters(CounterBackend):
    """Keeps counters in a SQLite file. For one thread at a time."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._connection: sqlite3.Connection | None = None

    def charge(self, charges: Sequence[Charge]) -> bool:
        with self._connected() as db:
            now = time.time()
            # A write comes first, because that takes the lock under which the totals are read.
            db.execute(f"DELETE FROM {_TABLE} WHERE expires <= ?", [now])
            totals = self.totals([charge.counter for charge in charges])
            if not fits(charges, totals):
                return False
            pairs = zip(charges, totals, strict=True)
            rows = [(c.counter, total + c.amount, now + c.seconds) for c, total in pairs]
            db.executemany(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?)", rows)
            return True

    def totals(self, counters: Sequence[str]) -> list[float]:
        query = f"SELECT total(total) FROM {_TABLE} WHERE name = ? AND expires > ?"
        db = self._connected()
        now = time.time()
        return [db.execute(query, [name, now]).fetchall()[0][0] for name in counters]

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _connected(self) -> sqlite3.Connection:
        self._connection = self._connection or connect(self._file, _SCHEMA)
        return self._connection
