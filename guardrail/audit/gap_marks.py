"""Empty files beside a log, whose names say that decisions are missing from it.

A full disk that takes no more bytes will usually still take a name.
"""

import os
import re
from contextlib import suppress
from pathlib import Path


def gap_marks(log: Path) -> dict[Path, int | None]:
    """Each mark beside the log, with the number of decisions lost.

    The number is None if the mark's process still runs, or was killed.
    """
    pattern = re.compile(rf"{re.escape(log.name)}\.gap-[0-9a-f]+(?:-lost-(\d+))?")
    marks: dict[Path, int | None] = {}
    for path in sorted(log.parent.iterdir()):
        if match := pattern.fullmatch(path.name):
            lost = match[1]
            marks[log.with_name(path.name)] = int(lost) if lost else None
    return marks


class GapMark:
    """One process's mark. It stands for as long as that process has unwritten decisions."""

    def __init__(self, log: Path) -> None:
        self._path = log.with_name(f"{log.name}.gap-{os.urandom(6).hex()}")

    def place(self) -> None:
        """Create the mark, if the disk allows it."""
        with suppress(OSError):
            self._path.touch(0o640)

    def remove(self) -> None:
        """Delete the mark, once the decisions are written after all."""
        with suppress(OSError):
            self._path.unlink()

    def leave(self, lost: int) -> None:
        """Leave the mark behind as the process ends, with the final count in its name."""
        self.place()
        with suppress(OSError):
            self._path.rename(f"{self._path}-lost-{lost}")
