"""A run's folder: run.json says what was measured, and records.jsonl holds each measurement."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from guardrail import InputError
from guardrail_adapters.cli.terminal import note
from guardrail_benchmarks import provenance

Record = dict[str, Any]

FORMAT_VERSION = 1
MANIFEST = "run.json"
RECORDS = "records.jsonl"
RESULTS = "results.json"
REPORT = "report.html"


class Manifest(BaseModel):
    """The content of run.json: what was measured, with what, and when."""

    format_version: Literal[1] = 1
    suite: str
    settings: dict[str, Any]
    """All that decides the records: digests of the data and the targets, and the options."""
    scoring: dict[str, Any] = {}
    """What leaves the records valid, such as prices. It may change when a run is resumed."""
    versions: dict[str, str]
    hardware: dict[str, Any]
    started: str
    finished: str | None = None


class Run:
    """A run's manifest and records. Each record has a `key`, so a resumed run can skip it."""

    def __init__(self, folder: Path, manifest: Manifest, records: list[Record]) -> None:
        self.folder = folder
        self.manifest = manifest
        self.records = records
        self._keys = {record["key"] for record in records}
        self._writing = False

    @classmethod
    def read(cls, folder: Path) -> "Run":
        """Open a run from its folder, or from its run.json or results.json."""
        folder = folder.parent if folder.name in (MANIFEST, RESULTS) else folder
        return cls(folder, _read_manifest(folder), _read_records(folder / RECORDS))

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest.settings

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def add(self, key: str, record: Mapping[str, Any]) -> None:
        """Append a record to the file. It must hold no conversation text.

        Its `calls` and `usd` count towards the spending cap.
        """
        if not self._writing:
            self._begin_writing()
        line = json.dumps({"format_version": FORMAT_VERSION, "key": key, **record})
        with (self.folder / RECORDS).open("a", encoding="utf-8", newline="\n") as file:
            file.write(line + "\n")
        self.records.append(json.loads(line))  # scoring sees now what it would see later
        self._keys.add(key)

    def finish(self) -> None:
        """Mark the run as complete."""
        if not (self._writing or self.records):
            self._begin_writing()
        self.manifest.finished = self.manifest.finished or _now()
        self._save_manifest()

    def _begin_writing(self) -> None:
        """Prepare the folder. This waits for the first record, so an estimate changes nothing."""
        for name in (RESULTS, REPORT):
            (self.folder / name).unlink(missing_ok=True)
        # Written afresh, so that the next record does not follow a line that a kill cut off.
        write_whole(self.folder / RECORDS, "".join(f"{json.dumps(r)}\n" for r in self.records), "")
        self.manifest.finished = None
        self._writing = True
        self._save_manifest()

    def _save_manifest(self) -> None:
        write_whole(self.folder / MANIFEST, json.dumps(self.manifest.model_dump(), indent=1))


@contextmanager
def open_run(
    folder: Path,
    suite: str,
    settings: Mapping[str, Any],
    scoring: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Iterator[Run]:
    """Start a run, or take up the one in `folder` if it measures the same thing."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out must be a folder, and {folder} is a file")
    folder.mkdir(parents=True, exist_ok=True)
    wanted = Manifest(
        suite=suite,
        settings=json.loads(json.dumps(settings)),
        scoring=json.loads(json.dumps(scoring or {})),
        versions=provenance.versions(),
        hardware=provenance.hardware(),
        started=_now(),
    )
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is writing {folder}") from None
    try:
        if overwrite or _is_unused(folder):
            yield Run(folder, wanted, [])
        else:
            yield _resume(folder, wanted)
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def write_whole(path: Path, text: str, end: str = "\n") -> None:
    """Write a file atomically: a kill leaves the old file or the new one."""
    draft = path.with_name(f".{path.name}.part")
    draft.write_text(text + end, encoding="utf-8", errors="backslashreplace")
    draft.replace(path)


def _is_unused(folder: Path) -> bool:
    taken = [name for name in (RECORDS, RESULTS, REPORT) if (folder / name).exists()]
    if (folder / MANIFEST).exists():
        _read_manifest(folder)
    elif taken:
        raise InputError(
            f"{folder} holds a {taken[0]} that no run wrote; "
            "pass --overwrite or choose another --out"
        )
    return not taken


def _resume(folder: Path, wanted: Manifest) -> Run:
    run = Run.read(folder)
    old, new = (
        {"suite": m.suite, "release": m.versions.get("guardrail"), **m.settings}
        for m in (run.manifest, wanted)
    )
    if changed := [name for name in {**new, **old} if old.get(name) != new.get(name)]:
        raise InputError(
            f"{folder} holds a run that differs in its {changed[0]}; "
            "pass --overwrite or choose another --out"
        )
    run.manifest.scoring = wanted.scoring
    if run.manifest.finished:
        note(f"{folder} holds this run, whose records are reused; --overwrite measures again")
    else:
        note(f"resuming after {len(run.records):,} records")
    return run


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not the folder of a run: it has no {MANIFEST}")
    try:
        return Manifest.model_validate(_versioned(path.read_bytes(), str(path)))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{path}: {problem['loc'][0]}: {problem['msg']}") from None


def _read_records(path: Path) -> list[Record]:
    records: dict[str, Record] = {}
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = _versioned(line, f"{path}:{number}")
        except InputError:
            if not line.endswith((b"\n", b"\r")):  # a kill cut it off
                break
            raise
        if not isinstance(record.get("key"), str):
            raise InputError(f"{path}:{number}: the record has no key")
        records[record["key"]] = record
    return list(records.values())


def _versioned(text: bytes, place: str) -> Record:
    try:
        document = json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise InputError(f"{place} is damaged: it is not a JSON object")
    if (version := document.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{place} has format_version {version!r:.20}, and this release reads {FORMAT_VERSION}"
        )
    return document


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
