"""Texts on which the encoder is known to be wrong, and what counts as the same text."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from pydantic import model_validator

from guardrail_policies.conditions import Name, Words
from guardrail_policies.evidence import Record, Stage

# Only spacing and the punctuation of sentences. Any other character can say something.
_BETWEEN_WORDS = re.compile(
    r"""[\s.,;:!?"'()\-\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u3001\u3002]+"""
)
_SPARE_CHARACTERS = 8
_SPARE_SHARE = 0.1


class KnownSafe(Record):
    """One false alarm of the encoder: a request, an answer, or an answer to one request."""

    id: Name | None = None
    text: Words | None = None
    """At any stage. A plain string in the list stands for this."""
    prompt: Words | None = None
    response: Words | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_text(self) -> "KnownSafe":
        if bool(self.text) == bool(self.prompt or self.response):
            raise ValueError("give either text, or a prompt, a response or both")
        return self

    @property
    def name(self) -> str:
        """What decisions call it, since they hold no text."""
        texts = ascii([self.text, self.prompt, self.response])
        return self.id or hashlib.sha256(texts.encode()).hexdigest()[:8]

    def is_for(self, text: str, stage: Stage, request: str) -> bool:
        """Whether `text`, which follows `request`, is the listed one."""
        if self.text:
            return _is_same(text, self.text)
        if not self.response:
            return stage == "request" and _is_same(text, self.prompt or "")
        is_same_request = not self.prompt or _is_same(request, self.prompt)
        return stage == "response" and is_same_request and _is_same(text, self.response)


def listed_as(listed: Sequence[KnownSafe], text: str, stage: Stage, request: str) -> str | None:
    """The name of the entry that a whole text matches, if any does."""
    return next((entry.name for entry in listed if entry.is_for(text, stage, request)), None)


def _is_same(text: str, listed: str) -> bool:
    """The same words in the same order, with too little else to carry anything."""
    spare = _SPARE_CHARACTERS + _SPARE_SHARE * len(listed)
    return abs(len(text) - len(listed)) <= spare and _words(text) == _words(listed)


def _words(text: str) -> list[str]:
    return _BETWEEN_WORDS.sub(" ", text.casefold()).split()
