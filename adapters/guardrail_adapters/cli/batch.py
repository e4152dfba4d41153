"""Running a guard over the rows of a file."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Protocol

from guardrail import Decision, InputError
from guardrail.conversation.exchange import Messages
from guardrail_adapters.cli.resumable_output import Journal
from guardrail_adapters.cli.terminal import ProgressBars
from guardrail_adapters.rows.reader import RowFile
from guardrail_adapters.rows.records import Row

Record = dict[str, Any]

MOST_ERRORS_SHOWN = 10


class Checker(Protocol):
    """Whatever checks the conversations: a guard, or many on a cluster."""

    def check_each(self, conversations: Iterable[Messages]) -> Iterator[Decision | InputError]:
        """Yield each conversation's decision, or what is wrong with it, in order."""


def decide(guard: Checker, rows: Iterable[Row]) -> Iterator[tuple[Row, Decision | str]]:
    """Each row, in order, with its decision or what is wrong with it."""
    waiting: deque[Row] = deque()

    def conversations() -> Iterator[Any]:
        for row in rows:
            waiting.append(row)
            yield row.messages

    for result in guard.check_each(conversations()):
        row = waiting.popleft()
        if row.error:
            yield row, row.error
        elif isinstance(result, InputError):
            yield row, str(result)
        else:
            yield row, result


def decide_into(
    journal: Journal,
    guard: Checker,
    rows: RowFile,
    to_record: Callable[[Row, Decision], Record],
    tags: Callable[[Record], Iterable[str]],
) -> Counter[str]:
    """Write a record for every row. Count `rows`, `errors`, `resumed` and each record's tags."""
    counts: Counter[str] = Counter()
    positions: deque[int] = deque()

    def unfinished(done: int) -> Iterator[Row]:
        """Reading runs ahead of deciding, so progress goes by where each row was read."""
        for row in islice(rows, done, None):
            positions.append(rows.bytes_read)
            yield row

    def count(record: Record) -> None:
        counts["rows"] += 1
        if "error" in record:
            counts["errors"] += 1
        else:
            counts.update(tags(record))

    with journal, ProgressBars() as bars:
        for record in journal.finished_records():
            count(record)
        if done := counts["rows"]:
            counts["resumed"] = done
            bars.note(f"resuming after {done:,} rows")
        for row, result in decide(guard, unfinished(done)):
            body = {"error": result} if isinstance(result, str) else to_record(row, result)
            file = {"file": row.file} if row.file else {}
            journal.write({"id": row.id, "line": row.line, **file, **body})
            count(body)
            if isinstance(result, str) and counts["errors"] <= MOST_ERRORS_SHOWN:
                bars.note(f"{row.file or rows.path}:{row.line}: {result}")
            bars.progress("checking", positions.popleft(), rows.size, f"{counts['rows']:,} rows")
    return counts
