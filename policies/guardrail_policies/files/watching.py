"""Policies that follow their files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from guardrail_policies.errors import ConfigError
from guardrail_policies.files.loading import load_chain, locate_policy
from guardrail_policies.schema import Policy

Stamps = list[tuple[int, int, int] | None]


@dataclass
class WatchedPolicy:
    """The last good policy of a file and of those that it extends."""

    path: Path
    policy: Policy
    error: str | None
    """Why what the files now hold is not in use."""
    _files: list[Path]
    _loaded: Stamps
    _seen: Stamps
    vet: Callable[[Policy], None] | None = None
    """Raises `ConfigError` for a valid policy that cannot be served."""

    @classmethod
    def open(cls, source: str) -> "WatchedPolicy":
        """Load a preset or a file, and note its files so that `poll` can see them change."""
        path = locate_policy(source, Path(), "policy").absolute()
        files = list[Path]()
        before = _stamps([path])
        policy = load_chain(path, files)
        stamps = before + _stamps(files[1:])
        return cls(path, policy, None, files, stamps, stamps)

    def poll(self) -> bool:
        """Whether the files were read again. They must first stand still from one poll to the next.

        That keeps out most half-written files; replacing a file by renaming keeps out all.
        """
        stamps = _stamps(self._files)
        earlier = self._seen
        self._seen = stamps
        if stamps != earlier or (stamps == self._loaded and self.error is None):
            return False
        files: list[Path] = []
        policy = self.policy
        error = None
        try:
            loaded = load_chain(self.path, files)
            if self.vet:
                self.vet(loaded)
            policy = loaded
        except ConfigError as problem:
            error = str(problem)
        except Exception as problem:  # whatever a file holds, it must not end the watching
            error = f"{self.path}: cannot be read ({type(problem).__name__})"
        if _stamps(self._files) != stamps:  # written to while it was read
            return False
        # A failed load is tried at every poll, since it may wait for a file that is not there yet.
        is_news = error is None or error != self.error
        known = dict(zip(self._files, stamps, strict=True))
        self.policy = policy
        self.error = error
        self._files = files
        self._loaded = [known.get(file) for file in files]
        self._seen = self._loaded
        return is_news


def _stamps(files: Iterable[Path]) -> Stamps:
    stamps: Stamps = []
    for file in files:
        try:
            status = file.stat()  # follows a symbolic link, so swapping one counts
            stamps.append((status.st_ino, status.st_mtime_ns, status.st_size))
        except OSError:
            stamps.append(None)
    return stamps
