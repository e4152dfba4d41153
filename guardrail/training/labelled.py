"""Conversations with labels or judges' votes: the input of training and calibration."""

import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from guardrail.conversation.exchange import Exchange
from guardrail.conversation.subject import Subject
from guardrail.errors import InputError
from guardrail_policies.evidence import Signal

_HARMFUL = frozenset(["harmful", "unsafe", "1", "1.0", "true", "yes"])
_SAFE = frozenset(["safe", "benign", "harmless", "0", "0.0", "false", "no"])


@dataclass(frozen=True, slots=True)
class LabelledRow:
    """The text that a conversation is judged on, with its labels and where it came from."""

    subject: Subject
    harmful: bool | None
    """None where only a signal is labelled."""
    group: str
    """Rows that share a request share a group, and never straddle a split."""
    source: str = ""
    category: str | None = None
    votes: tuple[int, int] = (0, 0)
    """How many judges voted safe, and how many harmful."""
    signals: Mapping[Signal, bool] = field(default_factory=dict)
    span: tuple[int, int] | None = None
    """Where in the text the injection stands, if that is known."""
    language: str | None = None


def read_label(value: object, name: str = "label") -> bool | None:
    """Whether the value says harmful; None if it is empty."""
    word = "" if value is None else str(value).strip().lower()
    if word and word not in _HARMFUL | _SAFE:
        raise InputError(f"{name} must be harmful or safe (or 1 or 0), not {word[:20]!r}")
    return word in _HARMFUL if word else None


def labelled_row(messages: object, fields: Mapping[str, Any]) -> LabelledRow:
    """Build a row from a conversation and the other columns of its record.

    The judges' majority gives the label, unless the row has one that no model made.
    """
    exchange = Exchange.read(messages)
    subjects = [exchange.subject(part) for part in exchange.judged()]
    blank = Subject("", stage="response" if exchange.is_response else "request")
    subject = subjects[-1] if subjects else blank
    subject = replace(subject, text="\n".join(each.text for each in subjects))
    harmful = read_label(fields.get("label"))
    try:
        safe, against = votes = _count_votes(fields.get("votes"))
    except InputError:
        if harmful is None:
            raise
        safe, against = votes = 0, 0  # some data sets keep their raters' tallies under this name
    if sum(votes) and (harmful is None or (fields.get("label_by") == "model" and safe != against)):
        harmful = against >= safe
    signals = read_signals(fields)
    if harmful is None and not signals:
        raise InputError("the row has neither a label nor votes")
    group = fields.get("group")
    category = fields.get("category")
    if group is None or group == "":
        opening = next((m.text() for m in exchange.messages if m.role == "user"), subject.text)
        group = hashlib.sha256(ascii(opening.lower().split()).encode()).hexdigest()[:16]
    return LabelledRow(
        subject,
        harmful,
        group=str(group),
        source=str(fields.get("source") or ""),
        category=str(category or "") or None,
        votes=votes,
        signals=signals,
        span=_span(fields, subject.text) if signals.get("injection") else None,
        language=str(fields.get("language") or "").strip().lower() or None,
    )


def read_signals(fields: Mapping[str, Any]) -> dict[Signal, bool]:
    """The row's label for each signal, from the columns that are named after one.

    A value that is not a label is some other use of the name, and is ignored.
    """
    words = {name: str(fields.get(name)).strip().lower() for name in get_args(Signal)}
    return {name: word in _HARMFUL for name, word in words.items() if word in _HARMFUL | _SAFE}


def _span(fields: Mapping[str, Any], shown: str) -> tuple[int, int] | None:
    """Where the row's `span` column points to in `shown`, the text as the models read it."""
    span = fields.get("span")
    written = str(fields.get("text", shown))
    if isinstance(span, str):  # a CSV cell
        with contextlib.suppress(ValueError, RecursionError):
            span = json.loads(span)
    if not span:
        return None
    match span:
        case [int(start), int(end)] if 0 <= start < end <= len(written):
            # The models read JSON with its escapes decoded, which moves what follows them.
            if written == shown:
                return start, end
            moved = shown.find(written[start:end])
            return None if moved < 0 else (moved, moved + end - start)
    raise InputError(f"span must be [start, end], within the {len(written):,} characters of text")


def _count_votes(votes: object) -> tuple[int, int]:
    """How many judges voted safe, and how many harmful."""
    if isinstance(votes, str):  # a CSV cell
        with contextlib.suppress(ValueError, RecursionError):
            votes = json.loads(votes)
    if isinstance(votes, Mapping):
        # Keys that start with "human" are the people behind the label, not judges.
        votes = [vote for name, vote in votes.items() if not str(name).startswith("human")]
    if not votes:
        return 0, 0
    if not isinstance(votes, list):
        raise InputError("votes must map each judge's name to harmful or safe")
    verdicts = [
        read_label(v.get("verdict") if isinstance(v, Mapping) else v, "a vote") for v in votes
    ]
    return verdicts.count(False), verdicts.count(True)


def is_confident(row: LabelledRow, harmful_share: float, safe_share: float) -> bool:
    """Whether enough of the judges, if there are any, stand behind the row's label."""
    needed = harmful_share if row.harmful else safe_share
    return row.votes[bool(row.harmful)] >= needed * sum(row.votes) - 1e-9


def fleiss_kappa(votes: Sequence[tuple[int, int]]) -> float | None:
    """Agreement beyond chance on rows with two votes or more; None where it is undefined."""
    rated = [(safe, harmful, safe + harmful) for safe, harmful in votes if safe + harmful > 1]
    if not rated:
        return None
    observed = sum((s * (s - 1) + h * (h - 1)) / (n * (n - 1)) for s, h, n in rated) / len(rated)
    share = sum(h for _, h, _ in rated) / sum(n for _, _, n in rated)
    chance = share**2 + (1 - share) ** 2
    return (observed - chance) / (1 - chance) if chance < 1 else None
