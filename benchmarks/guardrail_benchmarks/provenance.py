"""The software and hardware behind a measurement."""

import contextlib
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from guardrail import __version__
from guardrail._runtime.cores import default_threads

_PACKAGES = ("numpy", "onnxruntime", "onnxruntime-gpu", "tokenizers", "torch", "transformers")


def versions() -> dict[str, str]:
    """The versions of guardrail, Python and the libraries that run models."""
    found = {"guardrail": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def hardware() -> dict[str, Any]:
    """This machine's processor, memory, GPUs and present load."""
    cpu = _field(Path("/proc/cpuinfo"), "model name") or platform.processor() or platform.machine()
    cards = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
    memory = _field(Path("/proc/meminfo"), "MemTotal")
    return {
        "cpu": cpu,
        "cores": os.cpu_count(),
        "threads": default_threads(),
        "memory_gib": round(int(memory.split()[0]) / 2**20, 1) if memory else None,
        "gpus": [_field(card, "Model") for card in cards],
        "system": f"{platform.system()} {platform.machine()}",
        "load": round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None,
    }


def describe_hardware(machine: dict[str, Any]) -> str:
    """A short phrase for the result of `hardware`."""
    cards = "".join(f", {card}" for card in machine["gpus"] if card)
    return f"{machine['threads']} threads of {machine['cpu']}{cards}"


def if_busy(machine: dict[str, Any]) -> list[str]:
    """A warning if the load average was above the number of cores when the run began."""
    if (machine["load"] or 0) <= (machine["cores"] or 1):
        return []
    return [f"The machine was busy (load average {machine['load']}), so times may be too long."]


def _field(path: Path, name: str) -> str | None:
    try:
        found = re.search(rf"^{name}\s*:\s*(.+)", path.read_text(), re.MULTILINE)
    except OSError:
        return None
    return found[1].strip() if found else None
