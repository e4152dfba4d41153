"""Remembering blocked turns, so that a client which sends one again as history can go on.

Only digests are kept. Each covers the API key and the message before, so that the same words
in another conversation are left alone.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property

from guardrail._runtime.steps import Steps, wait_for
from guardrail.cascade.routing import is_suspicious
from guardrail.conversation.exchange import Exchange
from guardrail.conversation.parts import Part
from guardrail.decision import Decision
from guardrail.storage.counters.ledger import Ledger
from guardrail_policies.evidence import Finding, Reading
from guardrail_policies.schema import BLOCKED_TURN_RULE


class BlockedTurns:
    """Looks up and records the blocked turns of one request, as the client wrote it."""

    def __init__(self, ledger: Ledger, request: Exchange, key: str | None) -> None:
        self._ledger = ledger
        self._request = request
        self._key = key
        spoken = (
            index
            for index, message in enumerate(request.messages)
            if message.parts and message.role != "system"
        )
        self._last = max(spoken, default=0)
        self._marked: set[str] = set()

    @cached_property
    def _texts(self) -> list[tuple[int, Part, str]]:
        return _digests(self._request, self._key)

    def earlier(self) -> Steps[list[Finding]]:
        """A finding for each part of the history that was blocked before, to have it removed.

        The last message is never removed: sent again, it is judged again.
        """
        if not self._ledger.may_hold_marks or not self._texts:
            return []
        names = [name for _, _, name in self._texts]
        self._marked = yield from wait_for(self._ledger.marked(names))
        return [
            Finding(
                rule=BLOCKED_TURN_RULE, part=part.name, start=0, end=len(part.text), in_history=True
            )
            for index, part, name in self._texts
            if index < self._last and name in self._marked
        ]

    def learn(self, decision: Decision, blamed: set[str]) -> Steps[None]:
        """Mark the `blamed` parts after a block. Unmark a turn that has now passed."""
        if decision.status != "ok" or not (decision.blocked or self._marked):
            return
        if decision.blocked:
            first = self._request.first_new
            names = [
                name for index, part, name in self._texts if index >= first and part.name in blamed
            ]
        else:
            in_last = [name for index, _, name in self._texts if index == self._last]
            names = [name for name in in_last if name in self._marked]
        if names:
            yield from wait_for(self._ledger.mark(names, decision.blocked))


def parts_at_fault(
    decision: Decision,
    findings: Sequence[Finding],
    judged: Sequence[Part],
    readings: Sequence[Reading],
) -> set[str]:
    """The parts that a deciding rule matched, or else the suspicious ones, or else the last."""
    scored = zip(judged, readings, strict=False)
    return (
        {f.part for f in findings if f.rule in decision.rules and not f.in_history}
        or {part.name for part, reading in scored if is_suspicious(reading)}
        or {part.name for part in judged[-1:]}
    )


def _digests(exchange: Exchange, key: str | None) -> list[tuple[int, Part, str]]:
    """For each part that can be marked: its message's index, the part, and the mark's name."""
    digests = []
    for index, message in enumerate(exchange.messages):
        if message.role in ("user", "tool"):
            before = exchange.messages[index - 1] if index else None
            # A system prompt often changes from turn to turn.
            context = _hashed(before.text() if before and before.role != "system" else "")
            for part in message.parts:
                if part.editable and part.text and not part.rules_only:
                    digest = _hashed(f"{key}:{context}:{part.text}")
                    digests.append((index, part, f"blocked:{digest}"))
    return digests


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
