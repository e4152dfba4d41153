"""Choosing some of a log's calls, each with all of its decisions."""

import hashlib
import heapq
from collections.abc import Iterable
from pathlib import Path

from guardrail_adapters.rows.records import Row


def rows_of_calls(
    rows: Iterable[tuple[Path, Row]], limit: int, seed: int | None
) -> list[tuple[Path, Row]]:
    """The rows of the first `limit` calls, or with a seed of a random `limit`, and any bad rows.

    The decisions of calls are mixed in a log, so all of it is read. Only those chosen are held.
    """
    bad: list[tuple[Path, Row]] = []
    chosen: dict[str, list[tuple[Path, Row]]] = {}
    ranks: list[tuple[int, str]] = []
    for number, (path, row) in enumerate(rows):
        call = f"call {row.id}" if row.is_logged else f"row {number}"
        if row.error:
            bad.append((path, row))
        elif call in chosen:
            chosen[call].append((path, row))
        else:
            chosen[call] = [(path, row)]
            # A call that was dropped ranks no higher when its next decision comes.
            heapq.heappush(ranks, (-number if seed is None else _drawn(seed, call), call))
            if len(ranks) > limit:
                del chosen[heapq.heappop(ranks)[1]]
    return bad + [pair for pairs in chosen.values() for pair in pairs]


def _drawn(seed: int, call: str) -> int:
    return int.from_bytes(hashlib.sha256(ascii([seed, call]).encode()).digest()[:8])
