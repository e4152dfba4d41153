"""The fields that spell a text out again, token by token."""

from collections.abc import Iterator, Sequence
from typing import Any

from guardrail.conversation.parts import Field, Part
from guardrail_adapters.wire.base import Json, Piece

_ECHOES = ("logprobs", "token_ids")


def scrub_tokens(document: Any) -> bool:
    """Empty every `logprobs` and `token_ids` in a document. True if there were any."""
    echoes = list(_echoes_in(document))
    for holder, key in echoes:
        holder[key] = [] if isinstance(holder[key], list) else None
    return bool(echoes)


def tokens_ahead(document: Any, pieces: Sequence[Piece], choice: int | None) -> list[Piece]:
    """The tokens in `document` that are not those of the text in its `pieces`.

    A server that buffers its text sends the tokens first, and the text in a later event.
    """
    texts = [piece.part.text for piece in pieces if not piece.part.rules_only and piece.part.text]
    ahead = []
    for holder, key in _echoes_in(document):
        spelled = "".join(_tokens(holder[key]))
        if key == "logprobs" and not spelled and not _has_entries(holder[key]):
            continue
        # Ids spell nothing that we can read, so any text is taken for theirs.
        if not any(spelled in text for text in texts):
            part = Part.of(key, "response", [Field((key,), spelled)], rules_only=True)
            ahead.append(Piece("tokens", part, choice, key, key))
    return ahead


def _echoes_in(value: Any) -> Iterator[tuple[Json, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _echoes_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in _ECHOES and item:
                yield value, key
            elif isinstance(item, dict | list) and key not in ("input", "arguments"):
                yield from _echoes_in(item)


def _has_entries(logprobs: Any) -> bool:
    """OpenAI opens a stream with `{"content": [], "refusal": null}`."""
    return any(logprobs.values()) if isinstance(logprobs, dict) else True


def _tokens(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _tokens(item)
    elif isinstance(value, dict):
        for key in ("content", "refusal", "tokens", "token"):
            yield from _tokens(value.get(key))
