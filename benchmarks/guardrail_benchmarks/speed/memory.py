"""Resident memory, on Linux. Elsewhere it is unknown."""

import re
from pathlib import Path


def peak_mib() -> float | None:
    """The most memory that this process has held."""
    return _status_mib("self", "VmHWM")


def resident_mib(pid: int) -> float | None:
    """The memory of a process and its descendants. Shared pages count once for each."""
    own = _status_mib(str(pid), "VmRSS")
    if not own:
        return own
    return own + sum(resident_mib(child) or 0 for child in _children(pid))


def _children(pid: int) -> list[int]:
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        # After the program's name, in brackets, come its state and its parent's id.
        fields = _read(stat).rpartition(")")[2].split()
        if fields[1:2] == [str(pid)]:
            children.append(int(stat.parent.name))
    return children


def _status_mib(process: str, field: str) -> float | None:
    found = re.search(rf"{field}:\s+(\d+)", _read(Path("/proc", process, "status")))
    return round(int(found[1]) / 1024, 1) if found else None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # the process has ended
        return ""
