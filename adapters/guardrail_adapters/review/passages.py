"""Finding the suspicious passage of a text, for which a log has only one score."""

import math
import re
from functools import cached_property

from guardrail import Guard, GuardrailError
from guardrail.audit.conversation import is_prose, messages_of
from guardrail.audit.records import DecisionRecord, Text
from guardrail.config.encoder import EncoderConfig
from guardrail.guard import cascade_of
from guardrail_policies.evidence import Reading

_SENTENCE_END = re.compile(r"[.!?\u061f\u0964]\s+|[\u3002\uff01\uff1f\n]\s*")
_LEAST_CHARACTERS = 80
_MOST_PASSAGES = 100
_SCORE_ALL = {"id": "harm", "match": {"verdict": "harmful"}, "action": "flag"}


class PassageFinder:
    """Scores each passage of a text alone, with the encoder that made the decision."""

    def __init__(self, encoder: EncoderConfig) -> None:
        self._encoder = encoder
        self._is_open = False

    def suspicious(
        self, record: DecisionRecord, text: Text, reading: Reading
    ) -> list[tuple[int, int, float]]:
        """The start, end and score of each passage that is suspicious by itself.

        There are none if the text is one passage, or if this is not the decision's encoder.
        """
        spans = _passages(text.text)
        if len(spans) < 2:
            return []
        encoder = cascade_of(self._guard).services.encoder
        if encoder is None or encoder.digest != record.encoder_digest:
            return []
        requests = [t for t in record.texts or () if t.stage == "request" and is_prose(t)]
        context = [] if text.stage in ("request", "system") else requests[-1:]
        alone = (text.model_copy(update={"text": text.text[start:end]}) for start, end in spans)
        is_response = record.stage == "response"
        conversations = [messages_of([*context, passage], is_response) for passage in alone]
        if text.stage == "tool_result":  # or the request would be scored with it
            conversations = [messages[-1:] for messages in conversations]
        try:
            decisions = self._guard.check_many(conversations)
        except GuardrailError:  # the whole text is marked instead
            return []
        return [
            (start, end, decision.score)
            for (start, end), decision in zip(spans, decisions, strict=True)
            if decision.score is not None and decision.score >= reading.thresholds.uncertain
        ]

    def close(self) -> None:
        """Release the encoder, if it was ever needed."""
        if self._is_open:
            self._guard.close()

    @cached_property
    def _guard(self) -> Guard:
        rules = [] if self._encoder.model == "none" else [_SCORE_ALL]
        guard = Guard(policy={"rules": rules}, encoder=self._encoder.model_dump())
        self._is_open = True
        return guard


def _passages(text: str) -> list[tuple[int, int]]:
    """Runs of whole sentences. They are longer in a long text, so that there are not too many."""
    least = max(_LEAST_CHARACTERS, math.ceil(len(text) / _MOST_PASSAGES))
    spans = []
    start = 0
    while start < len(text):
        ending = _SENTENCE_END.search(text, start + least)
        end = ending.end() if ending else len(text)
        spans.append((start, end))
        start = end
    return spans
