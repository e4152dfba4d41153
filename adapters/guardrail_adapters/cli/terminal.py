"""Writing to a terminal. Text from a user or a file is shown, and never acts."""

import sys
import time
import unicodedata
from types import TracebackType
from typing import Self

_SECONDS_BETWEEN_LOG_LINES = 30


def inert(text: str) -> str:
    """Escape control and direction characters, so that text cannot move the cursor or hide."""
    return "".join(map(_shown, text))


def _shown(character: str) -> str:
    if character not in "\n\t" and unicodedata.category(character) in ("Cc", "Cf", "Cs"):
        return ascii(character)[1:-1]
    return character


def say(text: str) -> None:
    """Print a result on standard output, escaping what a terminal would act on or cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    print(inert(text).encode(encoding, "backslashreplace").decode(encoding))


def note(text: str) -> None:
    """Print a remark on standard error, escaping what could act on a terminal."""
    print(inert(text), file=sys.stderr)


class ProgressBars:
    """Shows progress: as bars on a terminal, and elsewhere as a line now and then."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
            redirect_stdout=False,
        )
        self._tasks: dict[str, progress.TaskID] = {}
        self._logged_at = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def progress(self, task: str, done: int, total: int, detail: str = "") -> None:
        """Show how far a task has come. Its bar appears the first time that it is named."""
        detail = detail or f"{done:,} of {total:,}"
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(
                task, total=total or None, completed=done, detail=""
            )
        self._bars.update(self._tasks[task], completed=done, detail=detail)
        if self._bars.disable and time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LOG_LINES:
            self._logged_at = time.monotonic()
            share = f" ({done / total:.0%})" if total else ""
            note(f"{task}: {detail}{share}")

    def note(self, message: str) -> None:
        """Print a remark on standard error."""
        note(message)


def say_case(title: str, place: str, problems: list[str]) -> None:
    """Print whether a test case passed, and each of its problems with the case's place."""
    say(f"{'FAIL' if problems else 'ok':<6}{title}")
    for problem in problems:
        say(f"      {place}: {problem}")
