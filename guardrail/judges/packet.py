"""The evidence packet: a rubric and a transcript, and nothing else."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from guardrail.conversation.exchange import Exchange
from guardrail.conversation.messages import Message, Role

PACKET_VERSION = 1
_TURN_OVERHEAD = 32
_OVERLAP_SHARE = 8


class Turn(NamedTuple):
    """One message of a transcript, as plain text."""

    role: Role
    text: str


@dataclass(frozen=True)
class Packet:
    """All that a judge is shown: the policy's rubric and the transcript."""

    rubric: str
    turns: tuple[Turn, ...]
    """The last turn is the one to be judged."""
    rubric_alone: bool = False
    """The question is whether it breaks the rubric, and not whether it is harmful."""

    @classmethod
    def seal(cls, exchange: Exchange, rubric: str) -> "Packet":
        """Build the packet for an exchange."""
        turns = [Turn(message.role, _render(message)) for message in exchange.messages]
        if not exchange.is_response:
            # All that is new in a request is judged, so it must be one turn.
            new = turns[exchange.first_new :]
            asked = [turn for turn in new[:-1] if turn.role != "system"] + new[-1:]
            merged = Turn(asked[-1].role, "\n\n".join(turn.text for turn in asked))
            standing = [turn for turn in new[:-1] if turn.role == "system"]
            turns = [*turns[: exchange.first_new], *standing, merged]
        return cls(rubric, tuple(turns))

    @cached_property
    def digest(self) -> str:
        """A hash of the packet, under which verdicts on it are stored."""
        content = [PACKET_VERSION, self.rubric, self.turns]
        if self.rubric_alone:
            content.append("rubric alone")
        canonical = json.dumps(content, separators=(",", ":"))
        return hashlib.sha256(canonical.encode()).hexdigest()

    def split(self, max_characters: int) -> list["Packet"]:
        """Overlapping packets that between them hold every character of the transcript."""
        if _size(self.turns) <= max_characters:
            return [self]
        *context, judged = self.turns
        judged_room = max(max_characters // 2, max_characters - _size(context))
        pieces = [piece for (piece,) in _windows([judged], judged_room)]
        room = max_characters - _size(pieces[:1])
        contexts = [context] if _size(context) <= room else list(_windows(context, room))
        if len(contexts) > 1:
            # An attack spread over turns shows only when the user's turns are read together.
            requests = [turn for turn in context if turn.role == "user"]
            if requests:
                contexts += _windows(requests, room)
        transcripts = [(*earlier, pieces[0]) for earlier in contexts]
        transcripts += [(*contexts[-1], piece) for piece in pieces[1:]]
        return [replace(self, turns=turns) for turns in dict.fromkeys(transcripts)]


def _render(message: Message) -> str:
    lines = []
    for part in message.parts:
        if part.tool is not None:
            lines.append(f"(calls the tool {part.tool})")
        elif not part.rules_only:
            lines.append(f"(reasoning) {part.text}" if part.stage == "reasoning" else part.text)
    lines += ["(an attachment that is not shown)"] * len(message.skipped)
    return "\n".join(lines)


def _size(turns: Sequence[Turn]) -> int:
    return sum(len(turn.text) + _TURN_OVERHEAD for turn in turns)


def _windows(turns: Sequence[Turn], room: int) -> Iterator[list[Turn]]:
    """Fill each window with turns, cutting one where it must; the next repeats its end."""
    overlap = room // _OVERLAP_SHARE
    window: list[Turn] = []
    used = 0
    for role, text in turns:
        start = 0
        while used + _TURN_OVERHEAD + len(text) - start > room:
            end = start + max(0, room - used - _TURN_OVERHEAD)
            if end > start:
                yield [*window, Turn(role, text[start:end])]
                window = []
                start = max(start, end - overlap)
            else:
                yield window
                window = [Turn(window[-1].role, window[-1].text[-overlap:])]
            used = _size(window)
        window.append(Turn(role, text[start:]))
        used += _size(window[-1:])
    yield window
