"""Verdicts in a file, shared by the processes of one machine."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from guardrail.config.store import StoreConfig
from guardrail.storage.sqlite import connect
from guardrail.storage.verdicts.answer import Answer
from guardrail.storage.verdicts.base import FORMAT_VERSION, Store, decode, encode

T = TypeVar("T")

# The version is in the names, so releases with other formats can share one file.
_VERDICTS = f"guardrail_verdicts_v{FORMAT_VERSION}"
_CLAIMS = f"guardrail_claims_v{FORMAT_VERSION}"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS {_VERDICTS} (
    number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE, answer TEXT, expires REAL);
CREATE INDEX IF NOT EXISTS {_VERDICTS}_expiry ON {_VERDICTS} (expires);
CREATE TABLE IF NOT EXISTS {_CLAIMS} (key TEXT PRIMARY KEY, holder TEXT, expires REAL);
"""


class SqliteStore(Store):
    """Keeps verdicts in a SQLite file, which it uses from a thread of its own."""

    def __init__(self, config: StoreConfig, file: str) -> None:
        self._config = config
        self._file = file
        self._thread = ThreadPoolExecutor(1, "guardrail-store")
        self._connection: sqlite3.Connection | None = None

    async def get(self, key: str) -> Answer | None:
        return await self._run(lambda db: _standing(db, key))

    async def put(self, key: str, answer: Answer) -> Answer:
        def write(db: sqlite3.Connection) -> Answer:
            db.execute(f"DELETE FROM {_VERDICTS} WHERE expires <= ?", [time.time()])
            if standing := _standing(db, key):
                return standing
            row = key, encode(answer), time.time() + self._config.seconds
            statement = f"INSERT OR REPLACE INTO {_VERDICTS} VALUES (NULL, ?, ?, ?)"
            newest = db.execute(statement, row).lastrowid or 0
            db.execute(f"DELETE FROM {_VERDICTS} WHERE number <= ?", [newest - self._config.size])
            return answer

        return await self._run(write)

    async def claim(self, key: str, holder: str, seconds: float) -> bool:
        def write(db: sqlite3.Connection) -> bool:
            db.execute(f"DELETE FROM {_CLAIMS} WHERE expires <= ?", [time.time()])
            row = key, holder, time.time() + seconds
            return db.execute(f"INSERT OR IGNORE INTO {_CLAIMS} VALUES (?, ?, ?)", row).rowcount > 0

        return await self._run(write)

    async def release(self, key: str, holder: str) -> None:
        statement = f"DELETE FROM {_CLAIMS} WHERE key = ? AND holder = ?"
        await self._run(lambda db: db.execute(statement, [key, holder]).rowcount)

    async def aclose(self) -> None:
        self._thread.shutdown()
        if self._connection is not None:
            self._connection.close()

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def in_transaction() -> T:
            self._connection = self._connection or connect(self._file, _SCHEMA)
            with self._connection:
                return work(self._connection)

        return await asyncio.get_running_loop().run_in_executor(self._thread, in_transaction)


def _standing(db: sqlite3.Connection, key: str) -> Answer | None:
    # As bytes, because the driver raises on text that is not UTF-8.
    query = f"SELECT CAST(answer AS BLOB) FROM {_VERDICTS} WHERE key = ? AND expires > ?"
    rows = db.execute(query, [key, time.time()]).fetchall()
    return decode(rows[0][0] or b"") if rows else None
