"""Decisions as a spreadsheet with an empty label column, and reading it back."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from guardrail.audit.labels import Label, Review, as_enforced, label_for, name_of
from guardrail.audit.reading import Entry, Fault
from guardrail.audit.records import DecisionRecord
from guardrail.errors import InputError
from guardrail_adapters.review.filters import Filter
from guardrail_adapters.review.marks import Piece, marked_texts
from guardrail_adapters.review.passages import PassageFinder
from guardrail_adapters.review.reviewed_log import ReviewedLog
from guardrail_adapters.review.search import Place
from guardrail_adapters.rows.reader import RowFile
from guardrail_adapters.rows.records import Columns, Row

FORMAT_VERSION = "1"
_COLUMNS = (
    "label", "shadow_action", "rules", "marked", "conversation", "score", "votes", "stage",
    "action", "key", "time", "id", "saved_label", "decision", "format_version",
)  # fmt: skip
_REVIEWS: dict[str, Review] = {"right": "right", "r": "right", "wrong": "wrong", "w": "wrong"}
# A cell of Excel holds 32,767 UTF-16 units, and a character can take two.
_CELL_CHARACTERS = 16_000
_MOST_PROBLEMS_NAMED = 10
_UNSHOWN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|\t")


def write_sheet(
    log: ReviewedLog, wanted: Filter, finder: PassageFinder, out: Path, note: Callable[[str], None]
) -> int:
    """Write the decisions that pass the filter, and return how many. It is whole or absent."""
    labels = log.labels.current()
    draft = out.with_name(f".{out.name}.part")
    count = 0
    try:
        draft.touch(0o640)
        # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
        with draft.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            writer.writerow(_COLUMNS)
            for entry in log.entries(log.search().places(wanted)):
                if isinstance(entry, Fault):
                    note(f"{entry.place}: left out: {entry.message}")
                    continue
                cells = _cells(entry.record, labels.get(name_of(entry.record)), finder)
                writer.writerow(_as_text(cells[name]) for name in _COLUMNS)
                count += 1
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)
    return count


def read_sheet(
    log: ReviewedLog, path: Path, encoding: str | None, note: Callable[[str], None]
) -> list[Label]:
    """The labels that were filled in. If any row cannot be used, `InputError` names it."""
    reviews: dict[Place, Review] = {}
    problems = []
    for row in RowFile(path, Columns("decision", "label"), encoding, note):
        try:
            for place, review in _filled_in(log, row):
                if reviews.setdefault(place, review) != review:
                    raise InputError("an earlier row gives this decision the other label")
        except InputError as error:
            problems.append(f"{path}:{row.line}: {error}")
    places = sorted(reviews, key=lambda place: (place.file, place.start))
    labels = []
    for place, entry in zip(places, log.entries(places), strict=True):
        if isinstance(entry, Entry):
            labels.append(label_for(entry, reviews[place]))
        else:
            problems.append(f"{entry.place}: {entry.message}")
    if problems:
        named = "\n".join(problems[:_MOST_PROBLEMS_NAMED])
        raise InputError(f"no label was saved; rows to mend: {len(problems):,}\n{named}")
    return labels


def _filled_in(log: ReviewedLog, row: Row) -> Iterator[tuple[Place, Review]]:
    """The row's decision and label, or nothing if it was left empty."""
    word, name, version = (
        str(row.fields.get(column) or "").strip()
        for column in ("label", "decision", "format_version")
    )
    if row.error and "label" not in row.fields:
        raise InputError(row.error)
    if not word:
        return
    if version.removesuffix(".0") not in ("", FORMAT_VERSION):
        raise InputError(f"format_version is not {FORMAT_VERSION}; a later release may read it")
    if word.lower() not in _REVIEWS:
        raise InputError(f"label must be right or wrong, not {word[:20]!r}")
    place = log.place_of(name)
    if place is None:
        raise InputError(f"{log.path} holds no decision {name[:40]!r}")
    yield place, _REVIEWS[word.lower()]


def _cells(record: DecisionRecord, label: Label | None, finder: PassageFinder) -> dict[str, str]:
    outcome = as_enforced(record)
    texts = marked_texts(record, finder)
    marked = (piece for _, pieces in texts for piece in pieces if piece.reasons)
    turns = (f"{text.stage}: {''.join(map(_bracketed, pieces))}" for text, pieces in texts)
    votes = (f"{vote.judge}: {vote.verdict or vote.failure or 'skipped'}" for vote in record.votes)
    return {
        "label": "",
        "shadow_action": outcome.action,
        "rules": ", ".join(outcome.rules),
        "marked": "\n".join(f"{', '.join(piece.reasons)}: {piece.text}" for piece in marked),
        "conversation": "\n".join(turns),
        "score": "" if record.score is None else f"{record.score:.3f}",
        "votes": ", ".join(votes),
        "stage": record.stage,
        "action": record.action,
        "key": record.key or "",
        "time": record.time,
        "id": record.id,
        "saved_label": str(label.review) if label else "",
        "decision": name_of(record),
        "format_version": FORMAT_VERSION,
    }


def _bracketed(piece: Piece) -> str:
    return f"\u27e6{piece.text}\u27e7" if piece.reasons else piece.text


def _as_text(cell: str) -> str:
    """The cell in a form that no spreadsheet runs, and no terminal acts on."""
    cell = _UNSHOWN.sub(lambda match: ascii(match[0])[1:-1], cell.replace("\r\n", "\n"))
    if len(cell) > _CELL_CHARACTERS:  # what was judged stands at the end
        cut = len(cell) - _CELL_CHARACTERS
        cell = f"[{cut:,} earlier characters are left out] {cell[cut:]}"
    return f"'{cell}" if _FORMULA.match(cell) else cell
