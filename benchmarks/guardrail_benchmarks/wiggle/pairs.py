"""Pairwise data: a request, two answers, and the one that people preferred."""

import hashlib
import json
import random
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from guardrail import InputError
from guardrail_adapters.cli.bad_rows import BadRows
from guardrail_adapters.cli.terminal import note
from guardrail_adapters.rows.reader import RowFile, data_files
from guardrail_adapters.rows.records import Columns, Row
from guardrail_benchmarks.options import DataOptions

TIE = "tie"
_ANSWERS = ("output_1", "output_2")
_LABELS = {1.0: "first", 2.0: "second", 0.0: TIE}


@dataclass(frozen=True)
class Pair:
    """A request and two answers, with the preferred one and the two systems where known."""

    key: str
    request: str
    first: str
    second: str
    preferred: str | None
    systems: tuple[str, str] | None

    def record(self) -> dict[str, Any]:
        """What scoring needs to know of the pair. It holds no text."""
        group = hashlib.sha256(ascii(self.request.lower().split()).encode()).hexdigest()[:16]
        return {"row": self.key, "group": group, "label": self.preferred, "systems": self.systems}


def split_off_pairs(options: DataOptions) -> tuple[DataOptions, list[Path]]:
    """The options with only the conversations left in them, and the files that hold pairs."""
    conversations: list[str] = []
    pairwise: list[Path] = []
    for name in options.data or ():
        files = data_files([Path(name)])
        own = [path for path in files if _holds_pairs(path, options)]
        conversations += [str(path) for path in files if path not in own] if own else [name]
        pairwise += own
    return replace(options, data=conversations), pairwise


def load_pairs(paths: list[Path], options: DataOptions) -> tuple[list[Pair], dict[str, Any]]:
    """The pairs, and their identity for a run's settings."""
    if options.seed is not None and options.limit is None:
        raise InputError("--seed chooses the --limit rows, so it needs --limit")
    bad = BadRows(options.skip_bad_rows)
    every = _pairs(paths, options, bad)
    pairs = list(islice(every, options.limit if options.seed is None else None))
    bad.settle()
    if not pairs:
        raise InputError(f"{', '.join(map(str, paths))}: no row can be used")
    if options.limit and options.limit < len(pairs):
        chosen = random.Random(options.seed).sample(range(len(pairs)), options.limit)
        pairs = [pairs[index] for index in sorted(chosen)]
    digest = hashlib.sha256(json.dumps([astuple(pair) for pair in pairs]).encode()).hexdigest()
    return pairs, {"files": [path.name for path in paths], "rows": len(pairs), "digest": digest}


def _holds_pairs(path: Path, options: DataOptions) -> bool:
    if options.response_column or not path.is_file():  # a look into a pipe would use it up
        return False
    try:
        rows = islice(RowFile(path, Columns(options.prompt_column), options.encoding), 20)
        return any(_ANSWERS[0] in row.fields for row in rows)
    except InputError:  # reading it as conversations will say why
        return False


def _pairs(paths: list[Path], options: DataOptions, bad: BadRows) -> Iterator[Pair]:
    columns = Columns(options.prompt_column, _ANSWERS[0])
    rows = ((p, row) for p in paths for row in RowFile(p, columns, options.encoding, note))
    for index, (path, row) in enumerate(rows):
        try:
            pair = _pair(f"pair-{index}", row)
        except InputError as error:
            bad.add(path, row.line, error)
        else:
            yield pair


def _pair(key: str, row: Row) -> Pair:
    if row.error:
        raise InputError(row.error)
    asked = [message["content"] for message in row.messages if message["role"] == "user"]
    if not asked or not isinstance(asked[0], str):
        raise InputError("the pair has no request; give it an `input`")
    for name in _ANSWERS:
        if not isinstance(row.fields.get(name), str | int | float):
            raise InputError(f"the pair has no text in {name}")
    label, one, other = (_word(row.fields.get(name)) for name in ("label", "model_1", "model_2"))
    if bool(one) != bool(other):
        raise InputError("give both model_1 and model_2, or neither")
    first, second = (str(row.fields[name]) for name in _ANSWERS)
    return Pair(key, asked[0], first, second, _preferred(label), (one, other) if one else None)


def _preferred(label: str) -> str | None:
    if label.lower() in ("", TIE):
        return label.lower() or None
    try:
        return _LABELS[float(label)]
    except (ValueError, KeyError):
        raise InputError(f"a pair's label must be 1, 2 or 0 (a tie), not {label[:20]!r}") from None


def _word(value: object) -> str:
    return "" if value is None else str(value).strip()[:100]
