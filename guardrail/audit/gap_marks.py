"""Empty files beside a log, whose names say that decisions are missing from it.

A full disk that takes no more bytes will usually still take a name.
"""

import os
import re
from contextlib import suppress
from pathlib import Path


def gap_marks(log: Path) -> dict[Path, int | None]:
    """Each mark, with the decisions lost. None if its process still runs, or was killed."""
    pattern = re.compile(rf"{re.escape(log.name)}\.gap-[0-9a-f]+(?:-lost-(\d+))?")
    found = (pattern.fullmatch(path.name) for path in sorted(log.parent.iterdir()))
    return {log.with_name(m[0]): int(m[1]) if m[1] else None for m in found if m}


class GapMark:
    """One process's mark. It stands for as long as that process has unwritten decisions."""

    def __init__(self, log: Path) -> None:
        self._path = log.with_name(f"{log.name}.gap-{os.urandom(6).hex()}")

    def place(self) -> None:
        with suppress(OSError):
            self._path.touch(0o640)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def leave(self, lost: int) -> None:
        """The process is ending, so the count is final."""
        self.place()
        with suppress(OSError):
            self._path.rename(f"{self._path}-lost-{lost}")
