"""A bounded queue in front of the encoder, served by one thread.

Batches form by token budget while the model is busy, with no timer. Checks take turns, window
by window, so a short one never waits for the whole of a long one.
"""

import hashlib
import threading
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import astuple, dataclass, field
from typing import Any

from guardrail._runtime.forks import Owner
from guardrail._runtime.steps import fail, settle
from guardrail.conversation.subject import Subject
from guardrail.encoder.base import Encoder, WindowScore
from guardrail.errors import GuardrailError, OverloadedError
from guardrail_policies.evidence import Reading, Stage

CHARACTERS_A_CHECK = 200
_REMEMBERED_TURNS = 10_000


class EncoderError(Exception):
    """The encoder gave no reading. The message holds no conversation text."""


@dataclass(eq=False)
class _Job:
    subjects: list[tuple[Stage, Subject]]
    first_earlier: int
    characters: int
    future: Future[list[Reading]] = field(default_factory=Future)
    pieces: Iterator[tuple[int, Any, int]] | None = None
    scores: dict[int, list[WindowScore]] = field(default_factory=dict)
    known: dict[int, Reading] = field(default_factory=dict)
    upcoming: tuple[int, Any, int] | None = None


class EncoderQueue:
    def __init__(self, encoder: Encoder[Any], max_characters: int) -> None:
        self.encoder = encoder
        self.name = encoder.name
        self.digest = encoder.digest
        self.signals = encoder.signals
        self._max_characters = max_characters
        self._earlier: OrderedDict[bytes, Reading] = OrderedDict()
        self._closed = False
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._jobs: deque[_Job] = deque()
        self._characters = 0
        self._worker: threading.Thread | None = None
        self._owner = Owner()

    def read(
        self, judged: Sequence[tuple[Stage, Subject]], earlier: Sequence[Subject], admitted: bool
    ) -> Future[list[Reading]]:
        """Readings of `judged`, then of `earlier` turns, which are remembered between checks."""
        subjects = list(judged)
        subjects += [("request" if s.is_request else "response", s) for s in earlier]
        characters = CHARACTERS_A_CHECK + sum(len(subject.text) for _, subject in subjects)
        job = _Job(subjects, len(judged), characters)
        if self._owner.is_inherited:  # a forked child has none of the parent's threads
            self._reset()
        with self._changed:
            if self._closed:
                raise GuardrailError("this guard is closed")
            full = self._characters and self._characters + characters > self._max_characters
            if full and not admitted:
                raise OverloadedError(
                    f"the encoder's queue is at its limit of {self._max_characters:,} characters "
                    "(encoder.queue_characters); try again shortly"
                )
            self._characters += characters
            self._jobs.append(job)
            if self._worker is None:
                self._worker = threading.Thread(
                    target=self._serve, name="guardrail-encoder", daemon=True
                )
                self._worker.start()
            self._changed.notify()
        return job.future

    def close(self) -> None:
        if self._owner.is_inherited:
            return
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._worker is not None and self._worker is not threading.current_thread():
            self._worker.join(timeout=5)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closed)
            if self._closed:
                break
            self._score(self._next_batch())
        while self._jobs:
            self._finish(self._jobs.popleft(), GuardrailError("this guard is closed"))

    def _next_batch(self) -> list[tuple[_Job, int, Any]]:
        batch: list[tuple[_Job, int, Any]] = []
        tokens = 0
        while self._jobs and tokens < self.encoder.batch_tokens:
            job = self._jobs.popleft()
            if job.future.done():  # cancelled, or failed in an earlier batch
                self._finish(job, None)
                continue
            try:
                if job.pieces is None:
                    job.pieces = self._cut(job)
                    job.upcoming = next(job.pieces, None)
                piece = job.upcoming
                job.upcoming = next(job.pieces, None)
            except Exception as error:
                self._finish(job, _as_encoder_error(error))
                continue
            if piece is None:
                self._complete(job)
                continue
            batch.append((job, piece[0], piece[1]))
            tokens += piece[2]
            if job.upcoming is not None:
                self._jobs.append(job)
        return batch

    def _cut(self, job: _Job) -> Iterator[tuple[int, Any, int]]:
        for index, (_, subject) in enumerate(job.subjects):
            if index >= job.first_earlier and (known := self._earlier.get(_key(subject))):
                job.known[index] = known
            else:
                yield from ((index, piece, size) for piece, size in self.encoder.cut(subject))

    def _score(self, batch: list[tuple[_Job, int, Any]]) -> None:
        jobs = dict.fromkeys(job for job, _, _ in batch)
        try:
            scores = self.encoder.score([piece for _, _, piece in batch]) if batch else []
            for (job, index, _), score in zip(batch, scores, strict=True):
                job.scores.setdefault(index, []).append(score)
        except Exception as error:
            for job in jobs:
                self._finish(job, _as_encoder_error(error))
            return
        for job in jobs:
            if job.upcoming is None:
                self._complete(job)

    def _complete(self, job: _Job) -> None:
        try:
            readings = [
                job.known.get(index) or self.encoder.reading(stage, subject, job.scores[index])
                for index, (stage, subject) in enumerate(job.subjects)
            ]
        except Exception as error:
            self._finish(job, _as_encoder_error(error))
            return
        for index in job.scores:
            if index >= job.first_earlier:
                self._earlier[_key(job.subjects[index][1])] = readings[index]
        while len(self._earlier) > _REMEMBERED_TURNS:
            self._earlier.popitem(last=False)
        self._finish(job, readings)

    def _finish(self, job: _Job, result: list[Reading] | Exception | None) -> None:
        with self._changed:
            self._characters -= job.characters
            job.characters = 0
        if isinstance(result, Exception):
            fail(job.future, result)
        elif result is not None:
            settle(job.future, result)


def _key(subject: Subject) -> bytes:
    return hashlib.sha256(ascii(astuple(subject)).encode()).digest()


def _as_encoder_error(error: Exception) -> EncoderError:
    # Another library's message could quote the text, so only its type is passed on.
    return error if isinstance(error, EncoderError) else EncoderError(type(error).__name__)
