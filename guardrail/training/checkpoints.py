"""What an unfinished run keeps, so that the same command can go on with it."""

from pathlib import Path
from typing import Any

import torch

from guardrail.errors import TrainingError

FOLDER = "checkpoints"
_VERSION = 2


def save(path: Path, digest: str, **state: Any) -> None:
    """Write `state` to `path` atomically, marked with the digest of its run."""
    unfinished = path.with_suffix(".partial")
    torch.save({"version": _VERSION, "run": digest, **state}, unfinished)
    unfinished.replace(path)


def load(path: Path, digest: str) -> dict[str, Any] | None:
    """The state saved at `path`, or None if there is none.

    Raises `TrainingError` if the file is damaged or belongs to a run with another digest.
    """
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
