"""The latest decisions of all workers, kept in a small audit log of their own."""

import contextlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from guardrail.audit.files import rotated_files
from guardrail.audit.log import AuditLog
from guardrail.config.audit import AuditConfig

_COUNTED = 1_000
_LISTED = 25
_SHOWN = ("time", "id", "stage", "action", "status", "route", "score", "rules", "shadow", "timings")


class RecentDecisions:
    """Logs the latest decisions to a file that all workers share, and sums them up."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "recent.jsonl"
        self.log = AuditLog(AuditConfig(path=str(self._path), max_bytes=2_000_000, keep=1), None)

    def summary(self, key: str | None) -> dict[str, Any]:
        """The figures and the newest decisions that the console shows. A key sees only its own."""
        decisions = (record for record in self._newest_first() if record["kind"] == "decision")
        own = (record for record in decisions if record["key"] == key)
        records = list(islice(own, _COUNTED))
        began = datetime.fromisoformat(records[-1]["time"]) if records else datetime.now(UTC)
        times = sorted(record["timings"]["total_ms"] for record in records)
        return {
            "count": len(records),
            "seconds": (datetime.now(UTC) - began).total_seconds(),
            "blocked": sum(record["action"] == "block" for record in records),
            "escalated": sum(bool(record["escalation"]) for record in records),
            "degraded": sum(record["status"] == "degraded" for record in records),
            "median_ms": times[len(times) // 2] if times else None,
            "decisions": [{name: record[name] for name in _SHOWN} for record in records[:_LISTED]],
        }

    def _newest_first(self) -> Iterator[dict[str, Any]]:
        for path in [self._path, *reversed(rotated_files(self._path))]:
            with contextlib.suppress(FileNotFoundError):  # rotated meanwhile
                *whole, _ = path.read_bytes().split(b"\n")
                yield from map(json.loads, reversed(whole))
