"""Reading an audit log, with its rotated files."""

import gzip
import json
import os
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import ValidationError

from guardrail.audit.files import is_unfinished, rotated_files
from guardrail.audit.gap_marks import gap_marks
from guardrail.audit.records import FORMAT_VERSION, DecisionRecord
from guardrail.errors import InputError
from guardrail_policies.files.documents import dotted
from guardrail_policies.schema import Policy

MOST_LINE_BYTES = 256_000_000
_LOST = "decisions were lost while the log could not be written"
_UNCOUNTED = "a process could not write its decisions, and still holds them or was killed"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True, slots=True)
class Entry:
    """One decision read from a log, with its policy. `place` is its file and line."""

    place: str
    record: DecisionRecord
    policy: Policy


@dataclass(frozen=True, slots=True)
class Fault:
    """A place in a log where a line is damaged or unfinished, or decisions are missing."""

    place: str
    kind: Literal["damaged", "gap", "unfinished"]
    message: str


def log_files(path: Path) -> list[Path]:
    """The files that make up a log, oldest first."""
    older = rotated_files(path) if path.parent.is_dir() else []
    return [*older, path] if path.exists() else older


def unzipped(raw: Any) -> Any:
    """The content of an open file, whether it is gzipped or not."""
    return gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw


def read_log(
    path: Path, progress: Callable[[int], None] = lambda _: None
) -> Iterator[Entry | Fault]:
    """Every decision, oldest file first. A bad line is reported and hides no other.

    `progress` is told of each further number of bytes that were read from the disk.
    """
    policies: dict[str, Policy] = {}
    with ExitStack() as stack:
        # Opened before the listing, so that a rotation meanwhile neither hides nor repeats it.
        newest = stack.enter_context(path.open("rb")) if path.exists() else None
        older = rotated_files(path) if path.parent.is_dir() else []
        if newest is None and not older:
            raise InputError(f"{path}: no such file")
        for file in older:
            with file.open("rb") as opened:
                if newest is None or not _is_same(opened, newest):
                    yield from _read_file(file, opened, policies, progress)
        if newest is not None:
            yield from _read_file(path, newest, policies, progress)
    for mark, lost in gap_marks(path).items():
        yield Fault(str(mark), "gap", _UNCOUNTED if lost is None else f"{lost} {_LOST}")


def _is_same(one: IO[bytes], other: IO[bytes]) -> bool:
    return os.path.sameopenfile(one.fileno(), other.fileno())


def _read_file(
    path: Path, raw: Any, policies: dict[str, Policy], progress: Callable[[int], None]
) -> Iterator[Entry | Fault]:
    file = unzipped(raw)
    status = os.fstat(raw.fileno())
    is_on_disk = stat.S_ISREG(status.st_mode)
    number = 0
    position = 0
    try:
        while line := file.readline(MOST_LINE_BYTES):
            number += 1
            place = f"{path}:{number}"
            if len(line) == MOST_LINE_BYTES:
                raise InputError(f"{place}: past the limit of {MOST_LINE_BYTES:,} bytes a line")
            if is_on_disk:
                progress(raw.tell() - position)
                position = raw.tell()
            if line.strip() and (read := read_line(line, place, policies)):
                yield read
            # A log that is in use may grow faster than it is read.
            if is_on_disk and file is raw and position >= status.st_size:
                break
    except (EOFError, zlib.error, gzip.BadGzipFile):
        yield Fault(f"{path}:{number + 1}", "damaged", "the gzip data is cut off or damaged")


def read_line(line: bytes, place: str, policies: dict[str, Policy]) -> Entry | Fault | None:
    """Read one line. A policy's gives None, and is added to `policies` for the lines after it."""
    try:
        fields = json.loads(line.removeprefix(_BYTE_ORDER_MARK).decode())
    except (ValueError, RecursionError):
        if is_unfinished(line):
            return Fault(place, "unfinished", "the last line is unfinished, so it was never used")
        return Fault(place, "damaged", "not a line of JSON in UTF-8")
    kind = fields.get("kind") if isinstance(fields, dict) else None
    if kind not in ("decision", "policy", "gap"):
        return Fault(place, "damaged", "not an audit record: it has no known `kind`")
    if fields.get("format_version") != FORMAT_VERSION:
        message = f"format_version is not {FORMAT_VERSION}; a later release may read it"
        return Fault(place, "damaged", message)
    if kind == "gap":
        lost = fields.get("lost") if isinstance(fields.get("lost"), int) else "some"
        return Fault(place, "gap", f"{lost} {_LOST}")
    try:
        if kind == "policy":
            policy = Policy.model_validate(fields.get("policy"))
            if (digest := policy.digest()) != fields.get("digest"):
                return Fault(place, "damaged", "the policy does not have the digest beside it")
            policies[digest] = policy
            return None
        record = DecisionRecord.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        return Fault(place, "damaged", f"{dotted(first['loc'])}: {first['msg']}")
    if record.policy_digest not in policies:
        return Fault(place, "damaged", "its policy stands on no earlier line")
    return Entry(place, record, policies[record.policy_digest])
