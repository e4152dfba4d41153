"""Rows that training or calibration cannot use."""

from pathlib import Path

from guardrail import InputError
from guardrail_adapters.cli.batch import MOST_ERRORS_SHOWN
from guardrail_adapters.cli.terminal import note
from guardrail_adapters.rows.records import Row


class BadRows:
    """Reports and counts the rows that cannot be used.

    Dropping rows unasked would bias the result, so it takes --skip-bad-rows.
    """

    def __init__(self, skip: bool) -> None:
        self._skip = skip
        self._count = 0
        self._unlabelled = 0
        self._labelled = 0

    def add(self, path: Path | str, line: int, problem: object) -> None:
        """Report a row. Past the first few, stop the command unless bad rows are to be skipped."""
        self._count += 1
        if self._count <= MOST_ERRORS_SHOWN:
            note(f"{path}:{line}: {problem}")
        elif not self._skip:
            self.settle()

    def passes_over(self, row: Row) -> bool:
        """Whether the row is a logged decision with no label. It is counted, and is not bad."""
        if row.is_unlabelled_decision:
            self._unlabelled += 1
            return True
        self._labelled += 1
        return False

    def settle(self) -> None:
        """Raise `InputError` if there were bad rows, or say how many were skipped."""
        if self._unlabelled and not self._labelled:
            raise InputError(
                "no logged decision is labelled harmful or safe; label some with `guardrail review`"
            )
        if self._unlabelled:
            note(f"left out {self._unlabelled:,} logged decisions that have no label")
        if self._count and not self._skip:
            raise InputError("some rows cannot be used; mend them, or pass --skip-bad-rows")
        if self._count:
            note(f"skipped {self._count:,} bad rows")
