"""What an unfinished run keeps, so that the same command can go on with it."""

from pathlib import Path
from typing import Any

import torch

from guardrail.errors import TrainingError

FOLDER = "checkpoints"
_VERSION = 2


def save(path: Path, digest: str, **state: Any) -> None:
    """Write `state` atomically, marked with the digest of the run that it belongs to."""
    unfinished = path.with_suffix(".partial")
    torch.save({"version": _VERSION, "run": digest, **state}, unfinished)
    unfinished.replace(path)


def load(path: Path, digest: str) -> dict[str, Any] | None:
    """The saved state, or None if there is none. A damaged file or another run's is an error."""
    if not path.exists():
        return None
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch passes on whatever its unpickler or zip reader raised
        raise TrainingError(f"{path} is damaged; delete it to start again") from error
    if state["run"] != digest:
        raise TrainingError(
            f"{path} belongs to a run with other data or settings; delete it or change --out"
        )
    return state
