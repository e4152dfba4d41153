"""The file that labels are saved in: JSON Lines, in which a decision's last line counts."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from pydantic import ValidationError

from guardrail.audit.files import LogFile, is_unfinished
from guardrail.audit.labels import Label
from guardrail.config.audit import AuditConfig
from guardrail.errors import InputError
from guardrail_policies.files.documents import dotted

LABELS_SUFFIX = ".labels"


def labels_beside(log: Path) -> Path:
    """Where a log's labels are kept, unless the user names another file."""
    return log.with_name(log.name + LABELS_SUFFIX)


def read_labels(path: Path) -> dict[str, tuple[int, Label]]:
    """The labels in force, by their decision's name, each with the number of its line."""
    labels: dict[str, tuple[int, Label]] = {}
    for number, label in _lines(path):
        labels.pop(label.decision, None)
        if label.review is not None:
            labels[label.decision] = (number, label)
    return labels


def labels_in(path: Path) -> dict[str, Label]:
    """The labels in force, by their decision's name. There are none if the file is missing."""
    if not path.exists():
        return {}
    return {name: label for name, (_, label) in read_labels(path).items()}


class LabelFile:
    """A labels file that is being added to, perhaps by several processes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._size = self._present_size()
        self._labels = labels_in(path)

    def current(self) -> dict[str, Label]:
        """The labels in force, with any that another process has added."""
        if (size := self._present_size()) != self._size:
            self._labels = labels_in(self.path)
            self._size = size
        return self._labels

    def save(self, labels: Sequence[Label]) -> None:
        """Append all of the labels or none, and return when they are on the disk."""
        lines = "".join(
            json.dumps(each.model_dump(), separators=(",", ":")) + "\n" for each in labels
        )
        config = AuditConfig(path=str(self.path), max_bytes=sys.maxsize, fsync=True)
        try:
            with closing(LogFile(config)) as file, file.locked():
                in_force = self.current()
                file.append(lines.encode())
                self._size = self._present_size()
        except OSError as error:
            raise InputError(f"cannot save labels in {self.path}: {error.strerror}") from None
        for label in labels:
            in_force.pop(label.decision, None)
            if label.review is not None:
                in_force[label.decision] = label

    def _present_size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0


def _lines(path: Path) -> Iterator[tuple[int, Label]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            # A line that a kill cut short was never reported as saved.
            if line.strip() and not is_unfinished(line):
                yield number, _label(line, f"{path}:{number}")


def _label(line: bytes, place: str) -> Label:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        raise InputError(f"{place}: not a line of JSON, so not a label") from None
    if not isinstance(fields, dict) or fields.get("kind") != "label":
        raise InputError(f"{place}: not a label that `guardrail review` saved")
    if fields.get("format_version") != 1:
        raise InputError(f"{place}: format_version is not 1; a later release may read it")
    try:
        return Label.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{place}: {dotted(first['loc'])}: {first['msg']}") from None
