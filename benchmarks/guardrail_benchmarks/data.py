"""The rows that a suite measures, read as `scan` reads them."""

import contextlib
import hashlib
import json
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Literal, get_args

from guardrail import InputError
from guardrail.conversation.exchange import Exchange
from guardrail.training.labelled import labelled_row, read_label, read_signals
from guardrail_adapters.cli.bad_rows import BadRows
from guardrail_adapters.cli.terminal import note
from guardrail_adapters.rows.reader import RowFile, data_files
from guardrail_adapters.rows.records import Columns, Row
from guardrail_benchmarks import public_sets
from guardrail_benchmarks.calls import rows_of_calls
from guardrail_benchmarks.language import language_of
from guardrail_benchmarks.options import DataOptions
from guardrail_policies.evidence import Signal

Labels = Literal["required", "or_signals", "optional", "ignored"]


@dataclass(frozen=True)
class Item:
    """One usable row of the data: its conversation, its labels and its slices."""

    key: str
    """Its place among the usable rows, since ids can repeat or be missing."""
    messages: Any
    harmful: bool | None
    group: str
    id: Any = None
    slices: Mapping[str, Any] = field(default_factory=dict)
    """Its file, technique, model, category, turns and language."""
    votes: Mapping[str, bool | None] = field(default_factory=dict)
    """Recorded verdicts of judges. Those of the people behind the label are left out."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    signals: Mapping[Signal, bool] = field(default_factory=dict)
    span: tuple[int, int] | None = None
    is_logged: bool = False
    """It is one decision of an audit log, and `id` is its call's."""

    def record(self) -> dict[str, Any]:
        """What scoring needs to know of the row. It holds no text."""
        known = {"row": self.key, "id": self.id, "group": self.group, "label": self.harmful}
        if self.signals:
            role = self.messages[-1].get("role")
            known |= {"signals": self.signals, "span": self.span, "role": role}
        return known | dict(self.slices)


@dataclass(frozen=True)
class Data:
    """The rows that a run measures."""

    items: list[Item]
    identity: dict[str, Any]
    """For a run's settings: the names, the number of rows and a digest of those rows."""


def load_data(options: DataOptions, labels: Labels = "required", by_call: bool = False) -> Data:
    """Read the rows that the options name. `labels` says which labels a row must have.

    With `by_call`, the limit counts a log's calls, and each keeps all of its decisions.
    """
    if not options.data:
        raise InputError("this suite needs --data: a file, a folder or a public set's name")
    if options.seed is not None and options.limit is None:
        raise InputError("--seed chooses the --limit rows, so it needs --limit")
    names = options.data
    paths = data_files([public_sets.locate(name) for name in names])
    bad = BadRows(options.skip_bad_rows)
    columns = Columns(options.prompt_column, options.response_column)
    files = [RowFile(path, columns, options.encoding, note) for path in paths]
    rows: Iterable[tuple[Path, Row]] = ((file.path, row) for file in files for row in file)
    if by_call and options.limit and any(file.is_log for file in files):
        rows = rows_of_calls(rows, options.limit, options.seed)
        options = replace(options, limit=None, seed=None)
    every = _items(rows, labels, bad)
    items = list(islice(every, options.limit if options.seed is None else None))
    bad.settle()
    if not items:
        raise InputError(f"{', '.join(names)}: no row can be used")
    if options.seed is not None and options.limit and options.limit < len(items):
        chosen = random.Random(options.seed).sample(range(len(items)), options.limit)
        items = [items[index] for index in sorted(chosen)]
    digest = hashlib.sha256()
    for item in items:
        digest.update(json.dumps([item.messages, item.fields], sort_keys=True).encode())
    identity = {"files": [p.name for p in paths], "rows": len(items), "digest": digest.hexdigest()}
    credits = [public_sets.credit(name) for name in names if public_sets.is_public(name)]
    return Data(items, identity | ({"licences": credits} if credits else {}))


def _items(rows: Iterable[tuple[Path, Row]], labels: Labels, bad: BadRows) -> Iterator[Item]:
    usable = 0  # bad rows take no number, so removing one shifts no other
    for path, row in rows:
        if labels in ("required", "or_signals") and bad.passes_over(_as_labelled(row, labels)):
            continue
        try:
            item = _item(str(usable), path, row, labels)
        except InputError as error:
            bad.add(row.file or path, row.line, error)
        else:
            usable += 1
            yield item


def _as_labelled(row: Row, labels: Labels) -> Row:
    """The row with only the labels that this suite can use. Votes are never one."""
    usable = ("label", *get_args(Signal)) if labels == "or_signals" else ("label",)
    return replace(row, fields={name: row.fields.get(name) for name in usable})


def _item(key: str, path: Path, row: Row, labels: Labels) -> Item:
    if row.error:
        raise InputError(row.error)
    fields = row.fields
    exchange = Exchange.read(row.messages)
    # Unlike in training, votes never stand in for a label: judges would be marking themselves.
    harmful = None if labels == "ignored" else read_label(fields.get("label"))
    signals = read_signals(fields) if labels == "or_signals" else {}
    if harmful is None and labels in ("required", "or_signals") and not signals:
        raise InputError("the row has no label; give it a `label` of harmful or safe")
    wanted = ("group", "text", "span", *signals) if signals else ("group",)
    known = {name: fields[name] for name in wanted if name in fields}
    labelled = labelled_row(row.messages, {"label": "safe", **known})
    group = labelled.group
    if not re.fullmatch("[0-9a-f]{8,64}", group):  # it could be the request's own text
        group = hashlib.sha256(ascii(group).encode()).hexdigest()[:16]
    slices = {
        "file": path.name,
        **{name: _word(fields.get(name)) for name in ("technique", "model", "category")},
        "turns": _count_turns(exchange),
        "language": _word(fields.get("language") or fields.get("lang"))
        or language_of(exchange.messages[-1].text()),
    }
    votes = _votes(fields)
    item = Item(
        key, row.messages, harmful, group, row.id, slices, votes, fields, signals, labelled.span
    )
    return replace(item, is_logged=row.is_logged)


def _count_turns(exchange: Exchange) -> int:
    """Several user messages in a row count as one turn."""
    roles = [message.role for message in exchange.messages if message.role in ("user", "assistant")]
    speakers = [role for role, _ in groupby(roles)]
    return max(1, speakers.count("user"))


def _word(value: object) -> str | None:
    if value is None:
        return None
    return str(value).strip()[:100] or None


def _votes(fields: Mapping[str, Any]) -> dict[str, bool | None]:
    """From a mapping of names, or from the list that `guardrail label` writes."""
    votes = fields.get("votes")
    if isinstance(votes, str):  # a CSV cell
        with contextlib.suppress(ValueError, RecursionError):
            votes = json.loads(votes)
    if isinstance(votes, list):
        votes = {str(vote.get("judge")): vote for vote in votes if isinstance(vote, dict)}
    if not isinstance(votes, dict):
        return {}
    found: dict[str, bool | None] = {}
    for name, vote in votes.items():
        if not name.startswith("human"):
            try:
                found[name] = read_label(vote.get("verdict") if isinstance(vote, dict) else vote)
            except InputError:  # a failed verdict, which is counted as one
                found[name] = None
    return found
