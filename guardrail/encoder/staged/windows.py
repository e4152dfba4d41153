"""How text is laid out in overlapping windows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field, model_validator

Tokens = Sequence[int]


@dataclass(frozen=True, slots=True)
class Window:
    """One model input: `[CLS] request [SEP]`, then `response [SEP]` when there is one."""

    ids: list[int]
    response_start: int

    @property
    def has_response(self) -> bool:
        return self.response_start < len(self.ids)


class Layout(BaseModel):
    """Token budgets of a window, and the ids that frame it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    cls_id: int
    sep_id: int
    context_tokens: int = Field(default=96, ge=3)
    text_tokens: int = Field(default=285, ge=16)
    overlap_tokens: int = Field(default=64, ge=0)

    @model_validator(mode="after")
    def _windows_advance(self) -> "Layout":
        if self.overlap_tokens >= self.text_tokens:
            raise ValueError("overlap_tokens must be smaller than text_tokens")
        return self

    def context(self, request: Tokens) -> list[int]:
        """Cut a long request to its two ends: a jailbreak puts its demand first or last."""
        if len(request) <= self.context_tokens:
            return list(request)
        head = self.context_tokens // 3
        return [*request[:head], *request[head - self.context_tokens :]]

    def pair(self, request: Tokens, response: Tokens) -> Window:
        """A window that judges a response, with its request as context."""
        opening = [self.cls_id, *self.context(request), self.sep_id]
        return Window([*opening, *response, self.sep_id], len(opening))

    def alone(self, request: Tokens) -> Window:
        """A window that judges a request."""
        return Window([self.cls_id, *request, self.sep_id], len(request) + 2)

    def stretches(self, pieces: Iterable[Tokens]) -> Iterator[Tokens]:
        """Overlapping stretches that cover the tokens, each as soon as its tokens have come.

        The last one is moved back to full size, since a stub is judged without its context.
        """
        tokens: list[int] = []
        start = 0
        for piece in pieces:
            tokens += piece
            while start + self.text_tokens < len(tokens):
                yield tokens[start : start + self.text_tokens]
                start += self.text_tokens - self.overlap_tokens
        yield tokens[-self.text_tokens :]
