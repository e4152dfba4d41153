"""Which characters of a logged conversation to mark, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from guardrail.audit.conversation import is_prose
from guardrail.audit.records import DecisionRecord, Text
from guardrail.cascade.routing import is_suspicious
from guardrail_adapters.review.passages import PassageFinder
from guardrail_policies.evidence import Reading


class Mark(NamedTuple):
    """The characters `start:end` of a part, and the rule or the score that points at them."""

    start: int
    end: int
    reason: str


class Piece(NamedTuple):
    """A stretch of text with the same marks all along it, or none."""

    text: str
    reasons: tuple[str, ...]


def marked_texts(record: DecisionRecord, finder: PassageFinder) -> list[tuple[Text, list[Piece]]]:
    """Each text of the decision, in pieces. A credential is shown only if a rule matched it."""
    marks: dict[str, list[Mark]] = defaultdict(list)
    for finding in record.evidence.findings:
        marks[finding.part].append(Mark(finding.start, finding.end, finding.rule))
    for place in record.signal_places:
        marks[place.part].append(Mark(place.start, place.end, place.signal))
    for text, reading in _readings(record):
        if is_suspicious(reading):
            passages = finder.suspicious(record, text, reading)
            for start, end, score in passages:
                marks[text.part].append(Mark(start, end, f"passage scores {score:.2f}"))
            if not passages:
                marks[text.part].append(Mark(0, len(text.text), f"scores {reading.score:.2f}"))
    marked = []
    for text in record.texts or ():
        # A turn of the history can have the same name as the answer.
        own = marks[text.part] if text.scanned else []
        if own or text.stage != "credential":
            marked.append((text, list(pieces_of(text.text, own))))
    return marked


def pieces_of(text: str, marks: Sequence[Mark]) -> Iterator[Piece]:
    """Cut the text wherever a mark starts or ends. Marks may overlap."""
    changes: dict[int, Counter[str]] = defaultdict(Counter)
    for start, end, reason in marks:
        changes[min(max(start, 0), len(text))][reason] += 1
        changes[min(max(end, 0), len(text))][reason] -= 1
    open_marks: Counter[str] = Counter()
    for start, end in pairwise(sorted({0, len(text), *changes})):
        open_marks.update(changes[start])
        yield Piece(text[start:end], tuple(sorted(+open_marks)))


def _readings(record: DecisionRecord) -> Iterator[tuple[Text, Reading]]:
    """Each reading with its text. The encoder read the last new texts of each stage, in order."""
    new = [t for t in record.texts or () if not t.in_history and is_prose(t) and t.text.strip()]
    readings = record.evidence.readings
    for stage in dict.fromkeys(reading.stage for reading in readings):
        own_texts = [text for text in reversed(new) if text.stage == stage]
        own_readings = [reading for reading in reversed(readings) if reading.stage == stage]
        yield from zip(own_texts, own_readings, strict=False)
