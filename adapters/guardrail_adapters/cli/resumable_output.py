"""An output file of one JSON record a row, which a killed run can take up again."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

from filelock import FileLock, Timeout

from guardrail import InputError
from guardrail.encoder.folder import file_digest


class Journal:
    """Writes a command's `--out` file, and takes it up again where a killed run stopped.

    While a run is unfinished, OUT.resume says which input and settings OUT belongs to.
    """

    def __init__(self, out: Path, data: Path, settings: str, marker: str, overwrite: bool) -> None:
        """`marker` is a key by which an earlier result of the same command is known."""
        if out.exists() and data.exists() and out.samefile(data):
            raise InputError(f"--out is the input file, {data}; choose another")
        self._out = out
        self._marker = marker
        self._overwrite = overwrite
        self._streaming = str(out) == "-" or (out.exists() and not out.is_file())
        source = file_digest(data) if data.is_file() else None
        self._run = {"format_version": 1, "input": source, "settings": settings}
        self._state = out.with_name(f"{out.name}.resume")
        self._lock = FileLock(out.with_name(f"{out.name}.lock"), timeout=0)
        self._file: BinaryIO | None = None
        self.resuming = False

    def __enter__(self) -> Self:
        if self._streaming:
            return self
        if not self._out.parent.is_dir():
            raise InputError(f"the folder of --out, {self._out.parent}, does not exist")
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"another run is writing {self._out}") from None
        try:
            self.resuming = self._may_resume()
        except BaseException:
            self._unlock()
            raise
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if self._file is not None and self._file is not sys.stdout.buffer:
                self._file.close()
            if failure is None and not self._streaming:
                self._state.unlink(missing_ok=True)
        finally:
            self._unlock()

    def finished_records(self) -> Iterator[dict[str, Any]]:
        """The whole records of the killed run. A last line that was cut off is dropped."""
        if not self.resuming:
            return
        with self._out.open("r+b") as file:
            end = 0
            for line in file:
                try:
                    record = json.loads(line) if line.endswith(b"\n") else None
                except ValueError:
                    record = None
                if not isinstance(record, dict):
                    break
                end += len(line)
                yield record
            file.truncate(end)

    def write(self, record: dict[str, Any]) -> None:
        """Add one record and flush it, so that a kill loses no finished row."""
        # Opened only now, so that an unreadable input leaves an earlier result as it was.
        if self._file is None:
            self._file = self._open()
        self._file.write(json.dumps(record).encode() + b"\n")
        self._file.flush()

    def _open(self) -> BinaryIO:
        if str(self._out) == "-":
            return sys.stdout.buffer
        file = self._out.open("ab" if self.resuming else "wb")
        if not self._streaming and not self.resuming:
            self._state.write_text(json.dumps(self._run), encoding="utf-8")
        return file

    def _may_resume(self) -> bool:
        if self._overwrite or not self._out.exists() or not self._out.stat().st_size:
            return False
        if self._state.exists():
            if self._run["input"] and self._state.read_bytes() == json.dumps(self._run).encode():
                return True
            problem = "an unfinished run on other input or settings"
        else:
            with self._out.open("rb") as file:
                opening = file.readline(1 << 20)
            known = (f'"{key}": '.encode() for key in (self._marker, "error"))
            if (
                opening.startswith(b'{"id": ')
                and b'"line": ' in opening
                and any(key in opening for key in known)
            ):
                return False
            problem = "something that this command did not write"
        raise InputError(f"{self._out} holds {problem}; pass --overwrite or choose another --out")

    def _unlock(self) -> None:
        if self._lock.is_locked:
            Path(self._lock.lock_file).unlink(missing_ok=True)
            self._lock.release()
