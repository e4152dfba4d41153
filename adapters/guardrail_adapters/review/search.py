"""Listing and counting the decisions that pass a filter, from the index alone."""

import heapq
import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from guardrail.audit.labels import Label
from guardrail_adapters.review.filters import Filter, Kind


class Listed(NamedTuple):
    """A decision as the index knows it."""

    name: str
    kind: Kind
    score: float | None


class Place(NamedTuple):
    """Where a decision's line starts, in bytes of its file's unzipped content."""

    name: str
    file: int
    line: int
    start: int


class Search:
    """Answers questions about an index and a set of labels, as they are now."""

    def __init__(self, database: sqlite3.Connection, labels: Mapping[str, Label]) -> None:
        self._database = database
        self._labels = labels
        in_use = (
            "SELECT id, facts FROM kinds WHERE EXISTS (SELECT 1 FROM decisions WHERE kind = id)"
        )
        self.kinds = {
            number: Kind.model_validate_json(facts) for number, facts in database.execute(in_use)
        }

    def newest(self, wanted: Filter, count: int, before: str | None = None) -> list[Listed]:
        """The newest decisions that pass, from below the name `before`."""
        first, end = wanted.name_range()
        end = min(end, before or end)
        if wanted.label in ("right", "wrong"):
            labelled = (each for each in self._labelled(wanted) if each.name < end)
            return heapq.nlargest(count, labelled, key=lambda each: each.name)
        by_kind = [self._newest_of(number, first, end, count) for number in self._admitted(wanted)]
        merged = heapq.merge(*by_kind, key=lambda each: each.name, reverse=True)
        return list(islice((each for each in merged if self._has_label(each.name, wanted)), count))

    def counts(self, wanted: Filter) -> dict[Kind, Counter[str]]:
        """For each kind, how many decisions pass in `all`, and how many are `right` and `wrong`."""
        counts: dict[Kind, Counter[str]] = defaultdict(Counter)
        for each in self._labelled(wanted.model_copy(update={"label": None})):
            counts[each.kind][str(self._labels[each.name].review)] += 1
        query = "SELECT count(*) FROM decisions WHERE kind = ? AND name >= ? AND name < ?"
        for number in self._admitted(wanted):
            kind = self.kinds[number]
            (in_period,) = self._database.execute(query, [number, *wanted.name_range()]).fetchone()
            own = counts[kind]
            if wanted.label is None:
                own["all"] = in_period
            elif wanted.label == "none":
                counts[kind] = Counter(all=in_period - own.total())
            else:
                counts[kind] = Counter({"all": own[wanted.label], wanted.label: own[wanted.label]})
        return {kind: own for kind, own in counts.items() if own["all"]}

    def places(self, wanted: Filter) -> Iterator[Place]:
        """Where each decision that passes stands, in the order of the log."""
        found = self._database.execute(
            "SELECT name, file, line, start FROM decisions "
            "WHERE kind IN (SELECT value FROM json_each(?)) AND name >= ? AND name < ? "
            "ORDER BY file, start",
            [json.dumps(self._admitted(wanted)), *wanted.name_range()],
        )
        return (Place(*row) for row in found if self._has_label(row[0], wanted))

    def _admitted(self, wanted: Filter) -> list[int]:
        return [number for number, kind in self.kinds.items() if wanted.admits(kind)]

    def _has_label(self, name: str, wanted: Filter) -> bool:
        label = self._labels.get(name)
        return wanted.label in (None, label.review if label else "none")

    def _newest_of(self, kind: int, first: str, end: str, batch: int) -> Iterator[Listed]:
        query = (
            "SELECT name, score FROM decisions INDEXED BY by_kind "
            "WHERE kind = ? AND name >= ? AND name < ? ORDER BY name DESC LIMIT ?"
        )
        while rows := self._database.execute(query, [kind, first, end, batch]).fetchall():
            yield from (Listed(name, self.kinds[kind], score) for name, score in rows)
            end = rows[-1][0]

    def _labelled(self, wanted: Filter) -> Iterator[Listed]:
        first, end = wanted.name_range()
        names = [n for n in self._labels if first <= n < end and self._has_label(n, wanted)]
        admitted = set(self._admitted(wanted))
        found = self._database.execute(
            "SELECT name, kind, score FROM decisions "
            "WHERE name IN (SELECT value FROM json_each(?))",
            [json.dumps(names)],
        )
        for name, kind, score in found.fetchall():
            if kind in admitted:
                yield Listed(name, self.kinds[kind], score)


def totals_by_rule(counts: Mapping[Kind, Counter[str]]) -> dict[str, Counter[str]]:
    """How often each rule `matched` and `decided`, and how often it was `right` and `wrong`."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for kind, own in counts.items():
        for rule in kind.matched:
            totals[rule]["matched"] += own["all"]
        for rule in kind.rules:
            totals[rule].update(decided=own["all"], right=own["right"], wrong=own["wrong"])
    return dict(sorted(totals.items(), key=lambda item: (-item[1]["matched"], item[0])))
