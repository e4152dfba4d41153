"""A bounded queue in front of the encoder, and the threads that serve it.

Batches form by token budget while the model is busy, with no timer.
"""

import hashlib
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import astuple, replace
from typing import Any

from guardrail._runtime.forks import Owner
from guardrail._runtime.steps import fail, settle
from guardrail.conversation.subject import Subject
from guardrail.encoder.backlog import Backlog, Job
from guardrail.encoder.base import Encoder
from guardrail.encoder.scorer import Wanted
from guardrail.errors import GuardrailError
from guardrail_policies.evidence import Reading

CHARACTERS_A_CHECK = 200
_CHARACTERS_A_TOKEN = 3
_REMEMBERED_TURNS = 10_000
# A job is in one batch at a time, and gives it this share before the next job has its turn.
_TURN_SHARE = 1 / 4

_Batch = dict[Job, list[tuple[int, Any]]]
"""For each job, some of its pieces with the index of their subject."""


class EncoderError(Exception):
    """The encoder gave no reading. The message holds no conversation text."""


class EncoderQueue:
    """The `Scorer` of an encoder in this process. Any thread may call it."""

    def __init__(
        self, encoder: Encoder[Any], max_characters: int, max_seconds: float | None = None
    ) -> None:
        self.encoder = encoder
        self.name = encoder.name
        self.digest = encoder.digest
        self.signals = encoder.signals
        self._max_characters = max_characters
        self._max_seconds = max_seconds
        self._earlier: OrderedDict[bytes, Reading] = OrderedDict()
        self._closed = False
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._backlog = Backlog(self._max_characters, self._max_seconds)
        self._workers: list[threading.Thread] = []
        self._owner = Owner()

    def score(self, subjects: Sequence[Subject], wanted: Wanted) -> Future[list[Reading]]:
        """Queue the subjects for a reading each. Those of earlier turns are remembered."""
        first_earlier = len(subjects) - wanted.earlier_turns
        asked = list(subjects)
        for index, subject in enumerate(subjects[:first_earlier]):
            if signals := wanted.signals.get(subject.stage):
                asked[index] = replace(subject, signals=signals)
        characters = CHARACTERS_A_CHECK + sum(len(subject.text) for subject in subjects)
        job = Job(asked, first_earlier, characters, unread=characters)
        if self._owner.is_inherited:
            self._reset()
        with self._changed:
            if self._closed:
                raise GuardrailError("this guard is closed")
            if wanted.may_refuse:
                self._backlog.refuse_if_full(job)
            self._backlog.add(job)
            while len(self._workers) < self.encoder.concurrency:
                worker = threading.Thread(target=self._serve, name="guardrail-encoder", daemon=True)
                self._workers.append(worker)
                worker.start()
            self._changed.notify()
        job.future.add_done_callback(lambda _: self._finish(job, None))  # it may be cancelled
        return job.future

    def close(self) -> None:
        """Stop the threads. Checks that still wait end in an error."""
        if self._owner.is_inherited:
            return
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        give_up = time.monotonic() + 5
        for worker in self._workers:
            if worker is not threading.current_thread():
                worker.join(max(0, give_up - time.monotonic()))

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog.has_waiting or self._closed)
            if self._closed:
                break
            self._score_one_batch()
        while job := self._take():
            self._finish(job, GuardrailError("this guard is closed"))

    def _take(self) -> Job | None:
        with self._changed:
            return self._backlog.take()

    def _score_one_batch(self) -> None:
        began = time.perf_counter()
        batch, characters = self._next_batch()
        pieces = [piece for own in batch.values() for _, piece in own]
        try:
            scores = self.encoder.score(pieces) if pieces else []
            places = [(job, index) for job, own in batch.items() for index, _ in own]
            for (job, index), score in zip(places, scores, strict=True):
                job.scores.setdefault(index, []).append(score)
        except Exception as error:
            for job in batch:
                self._finish(job, _as_encoder_error(error))
            return
        with self._changed:
            seconds = (time.perf_counter() - began) / self.encoder.concurrency
            self._backlog.note_speed(characters, seconds)
            for job in reversed(batch):
                if job.upcoming is not None:
                    self._backlog.put_back(job)
            ended = [job for job in batch if job.upcoming is None]
        for job in ended:
            self._complete(job)

    def _next_batch(self) -> tuple[_Batch, int]:
        """The pieces to score next, and about how many characters they hold."""
        batch: _Batch = {}
        room = self.encoder.batch_tokens
        characters = 0
        unfinished = None
        while room > 0 and (job := self._take() or unfinished):
            if job.future.done():  # it was cancelled
                batch.pop(job, None)
                self._finish(job, None)
                unfinished = None
                continue
            try:
                tokens = self._add_turn(job, batch.setdefault(job, []))
            except Exception as error:
                del batch[job]
                self._finish(job, _as_encoder_error(error))
                unfinished = None
                continue
            room -= tokens
            read = min(job.unread, tokens * _CHARACTERS_A_TOKEN) if job.upcoming else job.unread
            job.unread -= read
            characters += read
            unfinished = next((each for each in batch if each.upcoming is not None), None)
        return batch, characters

    def _add_turn(self, job: Job, pieces: list[tuple[int, Any]]) -> int:
        """Add the job's next pieces to `pieces`, and return their size in tokens."""
        if job.pieces is None:
            job.pieces = self._cut(job)
            job.upcoming = next(job.pieces, None)
        tokens = 0
        while job.upcoming is not None and tokens < self.encoder.batch_tokens * _TURN_SHARE:
            index, piece, size = job.upcoming
            pieces.append((index, piece))
            tokens += size
            job.upcoming = next(job.pieces, None)
        return tokens

    def _cut(self, job: Job) -> Iterator[tuple[int, Any, int]]:
        for index, subject in enumerate(job.subjects):
            if index >= job.first_earlier and (known := self._earlier.get(_key(subject))):
                job.known[index] = known
            else:
                yield from ((index, piece, size) for piece, size in self.encoder.cut(subject))

    def _complete(self, job: Job) -> None:
        try:
            readings = [
                job.known.get(index) or self.encoder.reading(subject, job.scores[index])
                for index, subject in enumerate(job.subjects)
            ]
        except Exception as error:
            self._finish(job, _as_encoder_error(error))
            return
        earlier = {
            _key(job.subjects[index]): readings[index]
            for index in job.scores
            if index >= job.first_earlier
        }
        with self._changed:
            self._earlier.update(earlier)
            while len(self._earlier) > _REMEMBERED_TURNS:
                self._earlier.popitem(last=False)
        self._finish(job, readings)

    def _finish(self, job: Job, result: list[Reading] | Exception | None) -> None:
        with self._changed:
            self._backlog.remove(job)
        if isinstance(result, Exception):
            fail(job.future, result)
        elif result is not None:
            settle(job.future, result)


def _key(subject: Subject) -> bytes:
    return hashlib.sha256(ascii(astuple(subject)).encode()).digest()


def _as_encoder_error(error: Exception) -> EncoderError:
    # Another library's message could quote the text, so only its type is passed on.
    return error if isinstance(error, EncoderError) else EncoderError(type(error).__name__)
