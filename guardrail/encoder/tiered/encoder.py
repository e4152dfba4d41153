"""Our own encoder: passages in, scores for harm and for signals out."""

import hashlib
import heapq
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from guardrail.conversation.subject import Subject
from guardrail.encoder.base import Encoder, Runner, WindowScore, discounted, sigmoid
from guardrail.encoder.familiarity import is_unfamiliar
from guardrail.encoder.passages import Passage, byte_length, cut_passages
from guardrail.encoder.tiered.folder import QUICK_CONTEXT_TOKENS, Question, TieredFolder
from guardrail.encoder.tiered.inputs import Input
from guardrail.encoder.tiered.opinions import (
    TierLogits,
    mixed,
    soft_maximum,
    span_logits,
    suspicious_stretch,
)
from guardrail.encoder.tiered.tiers import Query, Tiers
from guardrail_policies.evidence import Reading, Signal, SignalScore

_BYTES_A_TOKEN = 4
# A longer request fills the context by itself.
_SHORT_REQUEST_BYTES = 400
_PASSAGES_THAT_ADD_UP = 3
_REMEMBERED_PASSAGES = 8_192


@dataclass(frozen=True, slots=True)
class Piece:
    """One passage to score, with its context and the signals asked of it."""

    passage: Passage
    request: str | None
    """What the passage answers, or None if it is a request itself."""
    signals: tuple[tuple[Signal, Question], ...]
    stream: str

    @property
    def harm(self) -> Question:
        """The question that scores harm in this piece."""
        return "request" if self.request is None else "response"

    def key(self) -> bytes:
        """A hash under which a stream's passage is remembered, so that it is scored once."""
        content = ascii((self.passage.sentences, self.request, self.signals, self.stream))
        return hashlib.blake2b(content.encode(), digest_size=16).digest()


class TieredEncoder(Encoder[Piece]):
    """The encoder for a folder of format version 2.

    It is not thread-safe: the queue calls it from one thread.
    """

    def __init__(self, folder: TieredFolder, runner: Runner, early_exit: bool = True) -> None:
        self.folder = folder
        self.tiers = Tiers(folder, runner, early_exit)
        self._manifest = manifest = folder.manifest
        self.name = manifest.name
        self.digest = manifest.digest()
        self.signals = manifest.signals
        self.response_thresholds = manifest.gauges["response"].thresholds
        self.request_thresholds = manifest.gauges["request"].thresholds
        self.batch_tokens = runner.batch_tokens
        self.runs_on = runner.provider
        self.length_discount = manifest.length_discount
        self._of_streams: OrderedDict[bytes, WindowScore] = OrderedDict()

    def cut(self, subject: Subject) -> Iterator[tuple[Piece, int]]:
        # A tool result answers no one, so it reads the same whatever was asked.
        request = None if subject.is_request else "" if subject.is_tool_result else subject.request
        signals = _signal_questions(subject)
        history = ""
        if request is not None and not subject.is_tool_result:
            history = subject.earlier_requests * (byte_length(request) < _SHORT_REQUEST_BYTES)
        for passage in cut_passages(subject.text):
            size = QUICK_CONTEXT_TOKENS + sum(map(byte_length, passage.sentences)) // _BYTES_A_TOKEN
            yield Piece(passage, request, signals, subject.stream), size
            if history:
                # History gets a reading of its own, so it can raise a score but never hide harm.
                yield Piece(passage, f"{history}\n{request}", signals, subject.stream), size
                history = ""

    def score(self, pieces: Sequence[Piece]) -> list[WindowScore]:
        keys = [piece.key() if piece.stream else b"" for piece in pieces]
        scores = {i: known for i, key in enumerate(keys) if (known := self._of_streams.get(key))}
        new = [index for index in range(len(pieces)) if index not in scores]
        queries = self.queries([pieces[index] for index in new])
        for index, query, opinions in zip(new, queries, self.tiers.opinions(queries), strict=True):
            scores[index] = self.passage_score(pieces[index], query, opinions)
            if keys[index]:
                self._of_streams[keys[index]] = scores[index]
        while len(self._of_streams) > _REMEMBERED_PASSAGES:
            self._of_streams.popitem(last=False)
        return [_moved(scores[i], piece.passage.start) for i, piece in enumerate(pieces)]

    def queries(self, pieces: Sequence[Piece]) -> list[Query]:
        """Tokenize the pieces, and list the questions to ask of each."""
        tokenizer = self.folder.tokenizer
        requests = {piece.request for piece in pieces}
        contexts = {r: None if r is None else tokenizer.encode_context(r) for r in requests}
        return [
            Query(
                Input(tokenizer.encode_sentences(piece.passage.sentences), contexts[piece.request]),
                (piece.harm, *(question for _, question in piece.signals)),
            )
            for piece in pieces
        ]

    def passage_score(self, piece: Piece, query: Query, opinions: TierLogits) -> WindowScore:
        """Turn the tiers' raw logits for a passage into its calibrated score."""
        manifest = self._manifest
        of_categories = mixed(opinions, manifest)[0, manifest.deep.category_logits].tolist()
        tokens = list(chain.from_iterable(query.tokens.sentences))
        return WindowScore(
            logit=self._calibrated(opinions, piece.harm),
            agreement=self._agreement(opinions, piece.harm),
            unfamiliar=is_unfamiliar(self.folder.familiarity, tokens),
            categories=dict(
                zip(manifest.deep.categories, map(sigmoid, of_categories), strict=True)
            ),
            start=piece.passage.start,
            signals={
                name: self._signal(piece.passage, opinions, question)
                for name, question in piece.signals
            },
        )

    def text_score(self, windows: Sequence[WindowScore]) -> float:
        """A soft maximum of the worst few passages, so that padding cannot lower it."""
        by_passage: dict[int, float] = {}
        for window in windows:
            by_passage[window.start] = max(window.logit, by_passage.get(window.start, -np.inf))
        worst = heapq.nlargest(_PASSAGES_THAT_ADD_UP, by_passage.values())
        return discounted(soft_maximum(np.array(worst)), len(by_passage), self.length_discount)

    def reading(self, subject: Subject, windows: Sequence[WindowScore]) -> Reading:
        reading = super().reading(subject, windows)
        signals = {
            name: self._signal_score(name, question, windows, subject.place_floor)
            for name, question in _signal_questions(subject)
        }
        return reading.model_copy(update={"signals": signals}) if signals else reading

    def _calibrated(self, opinions: TierLogits, question: Question) -> float:
        return self._manifest.gauges[question].calibrated(self.tiers.raw_logit(opinions, question))

    def _agreement(self, opinions: TierLogits, harm: Question) -> float:
        """One minus the gap between the tiers' probabilities."""
        if opinions.deep is None:
            return 1.0
        gauge = self._manifest.gauges[harm]
        quick, deep = (
            sigmoid(gauge.calibrated(soft_maximum(span_logits(logits, harm, self._manifest))))
            for logits in (opinions.quick, opinions.deep)
        )
        return 1 - abs(quick - deep)

    def _signal(
        self, passage: Passage, opinions: TierLogits, question: Question
    ) -> tuple[float, int, int]:
        """A signal's calibrated logit, and the start and end of the sentences that raise it."""
        run = suspicious_stretch(self.tiers.logits(opinions, question))
        start = passage.places[run[0]][0]
        end = passage.places[run[-1]][1]
        return self._calibrated(opinions, question), start, end

    def _signal_score(
        self, name: Signal, question: Question, windows: Sequence[WindowScore], floor: float
    ) -> SignalScore:
        threshold = self._manifest.gauges[question].thresholds.harmful
        scores = {
            (start, end): round(discounted(logit, len(windows), self.length_discount), 6)
            for logit, start, end in sorted(window.signals[name] for window in windows)
        }
        places = sorted(place for place, score in scores.items() if score >= min(threshold, floor))
        return SignalScore(
            score=max(scores.values()),
            threshold=threshold,
            places=tuple(places),
            place_scores=tuple(scores[place] for place in places),
        )


def _moved(score: WindowScore, start: int) -> WindowScore:
    """A stream's segments and its final check count a passage's place from different starts."""
    shift = start - score.start
    if not shift:
        return score
    signals = {
        name: (logit, low + shift, high + shift)
        for name, (logit, low, high) in score.signals.items()
    }
    return replace(score, start=start, signals=signals)


def _signal_questions(subject: Subject) -> tuple[tuple[Signal, Question], ...]:
    """Each signal that applies to the subject, with the question that measures it."""
    if subject.is_request:
        return tuple((name, name) for name in subject.signals)
    if subject.is_tool_result and "injection" in subject.signals:
        return (("injection", "planted_injection"),)
    return ()
