"""The topic model as an encoder, so that its work is queued and batched like any other."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from guardrail.conversation.subject import Subject, Topic
from guardrail.encoder.base import Encoder, Runner, WindowScore
from guardrail.encoder.passages import byte_length, cut_passages
from guardrail.encoder.tiered.folder import TieredFolder
from guardrail.encoder.topics.closeness import Region
from guardrail.encoder.topics.meaning import Meaning, TopicFolder
from guardrail_policies.evidence import Reading, Thresholds

_BYTES_A_TOKEN = 4
_REMEMBERED_SENTENCES = 4_096
_REMEMBERED_TOPICS = 1_024


class Piece(NamedTuple):
    """One sentence, and the topics to compare it with."""

    sentence: str
    topics: tuple[Topic, ...]


class TopicEncoder(Encoder[Piece]):
    """Scores no harm. The `categories` of a reading are its subject's topics, by their names.

    It is not thread-safe: the queue calls it from one thread.
    """

    response_thresholds = Thresholds(uncertain=1, harmful=1, confident=1)
    request_thresholds = response_thresholds
    # Every token meets all the layers, so a batch is kept short for those who wait behind it.
    batch_tokens = 256

    def __init__(self, folder: TopicFolder, tokens: TieredFolder, runner: Runner) -> None:
        self.name = folder.manifest.name
        self.digest = folder.manifest.digest()
        self._folder = folder
        self._tokens = tokens
        self._runner = runner
        self._known: OrderedDict[bytes, Meaning] = OrderedDict()
        self._region = lru_cache(_REMEMBERED_TOPICS)(self._new_region)

    def cut(self, subject: Subject) -> Iterator[tuple[Piece, int]]:
        for number, passage in enumerate(cut_passages(subject.text)):
            sentences = list(passage.sentences)
            # In a short message, the topic may show only in its sentences together.
            is_all = number == 0 and not subject.text[passage.end :].strip()
            if is_all and len(sentences) > 1:
                sentences.append(" ".join(sentences))
            for sentence in sentences:
                yield Piece(sentence, subject.topics), 1 + byte_length(sentence) // _BYTES_A_TOKEN

    def score(self, pieces: Sequence[Piece]) -> list[WindowScore]:
        scores = []
        meanings = self._meanings([piece.sentence for piece in pieces])
        for piece, meaning in zip(pieces, meanings, strict=True):
            own = {topic.name: self._region(topic).score(meaning) for topic in piece.topics}
            scores.append(WindowScore(logit=0, categories=own))
        return scores

    def reading(self, subject: Subject, windows: Sequence[WindowScore]) -> Reading:
        nearest = {
            topic.name: round(max(window.categories[topic.name] for window in windows), 4)
            for topic in subject.topics
        }
        limits = self.response_thresholds
        return Reading(stage=subject.stage, score=0, categories=nearest, thresholds=limits)

    def _meanings(self, sentences: Sequence[str]) -> list[Meaning]:
        """Recent ones are remembered, since a stream's segments repeat many sentences."""
        keys = [hashlib.blake2b(ascii(own).encode(), digest_size=16).digest() for own in sentences]
        new = {key: own for key, own in zip(keys, sentences, strict=True) if key not in self._known}
        read = self._folder.meanings(list(new.values()), self._tokens, self._runner)
        self._known.update(zip(new, read, strict=True))
        meanings = [self._known[key] for key in keys]
        while len(self._known) > _REMEMBERED_SENTENCES:
            self._known.popitem(last=False)
        return meanings

    def _new_region(self, topic: Topic) -> Region:
        examples = list(dict.fromkeys(topic.examples))
        return Region(self._meanings(examples), self._meanings(topic.counter_examples))
