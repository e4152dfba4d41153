"""How many threads this process may keep busy."""

import os
from collections.abc import Iterator
from pathlib import Path

# One window has too little work to share among more.
_MOST_USEFUL = 8


def default_threads(root: Path = Path("/")) -> int:
    """The number of threads worth using: the available cores, up to 8.

    The container's CPU quota counts too: threads past it only get the process throttled.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, _MOST_USEFUL, *(int(quota) for quota in _quotas(root))))


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quota, in cores, of each control group above this process that has one."""
    mount = root / "sys/fs/cgroup"
    groups = {Path()}
    for line in _words(root / "proc/self/cgroup"):
        own = Path(line.rpartition(":")[2].lstrip("/"))
        groups |= {own, *own.parents}
    for group in groups:
        version_1 = mount / "cpu" / group
        limit = _words(mount / group / "cpu.max") or (
            _words(version_1 / "cpu.cfs_quota_us") + _words(version_1 / "cpu.cfs_period_us")
        )
        if len(limit) == 2 and all(word.isdigit() and int(word) for word in limit):
            yield int(limit[0]) / int(limit[1])


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
