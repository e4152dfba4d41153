"""The checks that wait for the encoder: which is read next, and whether another has room."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from guardrail.conversation.subject import Subject
from guardrail.encoder.base import WindowScore
from guardrail.errors import OverloadedError
from guardrail_policies.evidence import Reading

# What the speed is taken to be until it has been measured.
_FIRST_CHARACTERS = 25_000
_FIRST_SECONDS = 0.5
_REMEMBERED_SECONDS = 5.0
# Short checks pass a long one, so it must not get them refused either.
_LARGEST_SHARE = 1 / 8


@dataclass(eq=False)
class Job:
    """The subjects of one check, and how far they have been read."""

    subjects: list[Subject]
    first_earlier: int
    characters: int
    unread: int
    future: Future[list[Reading]] = field(default_factory=Future)
    pieces: Iterator[tuple[int, Any, int]] | None = None
    scores: dict[int, list[WindowScore]] = field(default_factory=dict)
    known: dict[int, Reading] = field(default_factory=dict)
    upcoming: tuple[int, Any, int] | None = None

    @property
    def size_class(self) -> int:
        """Each class holds checks four times as long as the one before."""
        return self.characters.bit_length() // 2


class Backlog:
    """Checks of like length wait in order, and the lengths take turns. It holds no lock.

    So a short check never waits for the whole of a long one, and of many long ones the first
    ends first.
    """

    def __init__(self, max_characters: int, max_seconds: float | None) -> None:
        self._max_characters = max_characters
        self._max_seconds = max_seconds
        self._lanes: dict[int, deque[Job]] = {}
        self._open: set[Job] = set()
        self._characters = 0
        self._read_characters = float(_FIRST_CHARACTERS)
        self._read_seconds = _FIRST_SECONDS

    @property
    def has_waiting(self) -> bool:
        """Whether `take` would give a job."""
        return bool(self._lanes)

    def refuse_if_full(self, job: Job) -> None:
        """Raise `OverloadedError` if the job would pass a limit. An empty queue takes any."""
        if self._open and self._characters + job.characters > self._max_characters:
            raise OverloadedError(
                f"the encoder's queue is at its limit of {self._max_characters:,} characters "
                "(encoder.queue_characters); try again shortly"
            )
        if self._max_seconds is None:
            return
        room = self._max_seconds * self._read_characters / self._read_seconds
        if self._characters <= room:
            return
        if sum(min(each.unread, room * _LARGEST_SHARE) for each in self._open) > room:
            raise OverloadedError(
                f"the encoder has more than {self._max_seconds:g} seconds of work waiting "
                "(encoder.queue_seconds); try again shortly"
            )

    def add(self, job: Job) -> None:
        """Put a new job last in its lane."""
        self._open.add(job)
        self._characters += job.characters
        self._lanes.setdefault(job.size_class, deque()).append(job)

    def take(self) -> Job | None:
        """The first job of the lane whose turn it is."""
        if not self._lanes:
            return None
        size_class = next(iter(self._lanes))
        lane = self._lanes.pop(size_class)
        job = lane.popleft()
        if lane:
            self._lanes[size_class] = lane
        return job

    def put_back(self, job: Job) -> None:
        """Return a job that is partly read to the front of its lane."""
        self._lanes.setdefault(job.size_class, deque()).appendleft(job)

    def remove(self, job: Job) -> None:
        """Stop counting a job that has ended. If it still waits, it is dropped when taken."""
        if job in self._open:
            self._open.remove(job)
            self._characters -= job.characters

    def note_speed(self, characters: int, seconds: float) -> None:
        """Learn from one batch. Older ones fade, so that the estimate follows the traffic."""
        kept = 0.5 ** (seconds / _REMEMBERED_SECONDS)
        self._read_characters = kept * self._read_characters + characters
        self._read_seconds = kept * self._read_seconds + seconds
