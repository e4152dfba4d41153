"""Rows from an audit log that holds text, and from the labels that a review saved."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from guardrail.audit.conversation import messages_of
from guardrail.audit.label_file import labels_beside, labels_in, read_labels
from guardrail.audit.labels import Label, name_of
from guardrail.audit.reading import Fault, read_log
from guardrail.audit.records import DecisionRecord
from guardrail.errors import InputError
from guardrail_adapters.rows.records import Row

TURN_TEXT_ON = "set `text: true` under `audit` in guardrail.yaml"

_OUR_LINE = re.compile(
    rb'^(?:\xef\xbb\xbf)?\s*\{\s*"kind"\s*:\s*"(policy|decision|gap|label)"\s*,\s*"format_version"',
    re.MULTILINE,
)


def kind_of(head: bytes) -> Literal["log", "labels"] | None:
    """Whether a file that starts with these bytes is an audit log or a labels file."""
    opening = _OUR_LINE.search(head)
    kind = opening[1].decode() if opening else _kind_of_reordered(head.partition(b"\n")[0])
    if kind == "label":
        return "labels"
    return "log" if kind in ("policy", "decision", "gap") else None


def _kind_of_reordered(line: bytes) -> object:
    """A program that filtered the file may have put the keys in another order."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return fields.get("kind") if isinstance(fields, dict) and "format_version" in fields else None


def read_log_rows(
    path: Path, note: Callable[[str], None], progress: Callable[[int], None]
) -> Iterator[Row]:
    """A row for each decision that holds text, with its label if a review saved one."""
    labels = labels_in(labels_beside(path))
    if labels:
        note(f"with the {len(labels):,} labels in {labels_beside(path)}")
    with_text = 0
    without_text = 0
    for entry in read_log(path, progress):
        if isinstance(entry, Fault):
            if entry.kind == "damaged":
                file, line = _split(entry.place)
                yield Row(line, error=entry.message, file=file, is_logged=True)
            elif entry.kind == "gap":
                note(f"{entry.message} ({entry.place})")
            continue
        record = entry.record
        if record.texts is None:
            without_text += 1
            continue
        with_text += 1
        label = labels.get(name_of(record)) if labels else None
        messages = messages_of(record.texts, record.stage == "response")
        file, line = _split(entry.place)
        yield Row(line, messages, _fields(record, label), file=file, is_logged=True)
    if without_text and not with_text:
        raise InputError(f"the audit log holds no text; {TURN_TEXT_ON}")
    if without_text:
        note(f"{without_text:,} decisions were logged without text, and are left out")


def read_label_rows(path: Path, note: Callable[[str], None]) -> Iterator[Row]:
    """A row for each label in force."""
    labels = read_labels(path).values()
    usable = [(line, label) for line, label in labels if label.messages]
    if labels and not usable:
        raise InputError(f"the labels are of a log that holds no text; {TURN_TEXT_ON}")
    if len(usable) < len(labels):
        note(f"{len(labels) - len(usable):,} labels hold no text, and are left out")
    for line, label in usable:
        yield Row(line, label.messages, {"id": label.id, **_columns(label)}, is_logged=True)


def _columns(label: Label) -> dict[str, Any]:
    signals = {str(signal): value for signal, value in label.signals.items()}
    return {"label": label.harm, **signals}


def _fields(record: DecisionRecord, label: Label | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"id": record.id, "multi_turn": record.scope.multi_turn}
    if label is not None:
        fields |= _columns(label)
    votes = {vote.judge: vote.verdict for vote in record.votes if vote.verdict}
    # Beside a person's label, the judges' dissent would only get the row filtered out.
    if votes and record.status == "ok" and not fields.get("label"):
        fields["votes"] = votes
    return fields


def _split(place: str) -> tuple[str, int]:
    file, _, line = place.rpartition(":")
    return file, int(line)
