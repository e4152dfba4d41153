"""Appending whole lines to a rotating file that other processes append to as well."""

import json
import mmap
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from guardrail._runtime.forks import Owner
from guardrail.config.audit import AuditConfig

_FLAGS = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
_OPENING = b'{"kind":"'


def rotated_files(path: Path) -> list[Path]:
    """The log's rotated files, oldest first.

    A file is renamed once, to the next number, and never again.
    """
    pattern = re.compile(rf"{re.escape(path.name)}\.(\d+)(\.gz)?")
    found = (pattern.fullmatch(name) for name in os.listdir(path.parent))  # noqa: PTH208
    by_number = sorted(filter(None, found), key=lambda match: int(match[1]))
    return [path.with_name(match[0]) for match in by_number]


def is_unfinished(line: bytes) -> bool:
    """Whether the line is a record cut short by a killed writer, and not something edited."""
    if not line or b"\n" in line or b"\r" in line or not _OPENING.startswith(line[: len(_OPENING)]):
        return False
    with suppress(ValueError, RecursionError):
        json.loads(line)
        return False
    return True


class LogFile:
    """The newest file of an audit log, which is rotated when it is full.

    For one thread at a time. Processes take turns by a lock on the file itself.
    """

    def __init__(self, config: AuditConfig) -> None:
        self._config = config
        self.path = Path(config.path).absolute()
        self._descriptor: int | None = None
        self._owner = Owner()
        self._size = -1
        self._found: dict[bytes, int] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the file's lock for the block, first rotating the file if it is full."""
        descriptor = self._lock_newest()
        try:
            yield
        finally:
            _lock(descriptor, held=False)

    def holds(self, opening: bytes) -> bool:
        """Whether some line of the present file starts with `opening`."""
        if opening not in self._found and self._size > 0:
            with self._mapped() as content:
                if (offset := content.find(opening)) >= 0:
                    self._found[opening] = offset
        return opening in self._found

    def append(self, lines: bytes) -> None:
        """Write all of `lines`, or nothing. Call it inside `locked`."""
        descriptor = self._opened()
        rest = memoryview(lines)
        try:
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            if self._config.fsync:
                os.fsync(descriptor)
        except OSError:
            with suppress(OSError):
                os.ftruncate(descriptor, self._size)
            raise
        self._size += len(lines)

    def close(self) -> None:
        """Release the lock and the file. The next use opens it again."""
        descriptor = self._descriptor
        self._descriptor = None
        self._size = -1
        self._found = {}
        if descriptor is not None:
            if not self._owner.is_inherited:  # a forked child's copy would keep the lock alive
                with suppress(OSError):
                    _lock(descriptor, held=False)
            os.close(descriptor)

    def _opened(self) -> int:
        if self._owner.is_inherited:  # a forked child would share its parent's lock
            self.close()
            self._owner = Owner()
        if self._descriptor is None:
            self._descriptor = os.open(self.path, _FLAGS, 0o640)
        return self._descriptor

    def _lock_newest(self) -> int:
        while True:
            descriptor = self._opened()
            try:
                _lock(descriptor, held=True)
                status = os.fstat(descriptor)
                if self._is_at_path(status):
                    self._catch_up(status.st_size)
                    if self._size < self._config.max_bytes:
                        return descriptor
                    self._rotate()
            except BaseException:
                self.close()
                raise
            self.close()

    def _is_at_path(self, status: os.stat_result) -> bool:
        try:
            return os.path.samestat(status, self.path.stat())
        except FileNotFoundError:
            return False

    def _catch_up(self, size: int) -> None:
        """Drop the half line that a killed writer may have left: its decision was never used."""
        if size == self._size:
            return
        # The file may have been emptied from outside, and have grown again.
        self._found = {
            opening: offset
            for opening, offset in self._found.items()
            if self._read(offset, len(opening)) == opening
        }
        if size and (self._size < 0 or self._read(size - 1, 1) != b"\n"):
            with self._mapped() as content:
                if not _OPENING.startswith(content[: len(_OPENING)]):
                    raise OSError(0, "it holds something other than an audit log")
                tail = content[content.rfind(b"\n") + 1 :]
            if is_unfinished(tail):
                size -= len(tail)
                os.ftruncate(self._opened(), size)
            elif tail:
                size += os.write(self._opened(), b"\n")
        self._size = size

    def _read(self, offset: int, length: int) -> bytes:
        os.lseek(self._opened(), offset, os.SEEK_SET)
        return os.read(self._opened(), length)

    def _mapped(self) -> mmap.mmap:
        return mmap.mmap(self._opened(), 0, access=mmap.ACCESS_READ)

    def _rotate(self) -> None:
        older = rotated_files(self.path)
        keep = self._config.keep
        number = int(older[-1].name.removesuffix(".gz").rpartition(".")[2]) + 1 if older else 1
        if sys.platform == "win32":  # an open file cannot be renamed there
            self.close()
        older.append(self.path.rename(f"{self.path}.{number:06}"))
        if keep:
            for expired in older[:-keep]:
                expired.unlink(missing_ok=True)


def _lock(descriptor: int, held: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX if held else fcntl.LOCK_UN)
