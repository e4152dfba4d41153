"""A conversation, divided into what is judged, what is new and what is history."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from guardrail.encoder.subject import Subject
from guardrail.errors import InputError, InputTooLargeError
from guardrail.messages import Message, read_message
from guardrail.parts import Part

Messages = Sequence[Mapping[str, Any]]

MAX_CHARACTERS = 4_000_000
MAX_MESSAGES = 20_000
MAX_VALUES = 500_000
MAX_DEPTH = 64
# The encoder keeps only the ends of a request that is context, so more is never tokenised.
_CONTEXT_EDGE = 1_500


@dataclass(frozen=True, slots=True)
class Exchange:
    messages: list[Message]
    first_new: int
    """Where the messages since the previous assistant turn start."""
    characters: int

    @classmethod
    def read(cls, raw: object) -> "Exchange":
        if not isinstance(raw, list | tuple):
            raise InputError(f"messages must be a list of messages, not {type(raw).__name__}")
        if not raw:
            raise InputError("messages is empty, so there is nothing to check")
        if len(raw) > MAX_MESSAGES:
            raise InputTooLargeError(f"{len(raw):,} messages is past the limit of {MAX_MESSAGES:,}")
        plain = [as_mapping(message) for message in raw]
        _refuse_unwieldy(plain)
        messages = [read_message(message, index) for index, message in enumerate(plain)]
        characters = sum(len(part.text) for message in messages for part in message.parts)
        if characters > MAX_CHARACTERS:
            raise InputTooLargeError(
                f"{characters:,} characters of text is past the limit of {MAX_CHARACTERS:,}"
            )
        earlier = range(len(messages) - 1)
        first_new = max((i + 1 for i in earlier if messages[i].role == "assistant"), default=0)
        return cls(messages, first_new, characters)

    @property
    def is_response(self) -> bool:
        return self.messages[-1].role == "assistant"

    @property
    def is_multi_turn(self) -> bool:
        """The user has spoken again after an answer. A tool loop alone is one turn."""
        return len(self._requests_before(len(self.messages))) > 1

    def scanned(self) -> Iterator[tuple[Part, bool]]:
        """What the rules read, and whether it is history. Only a request carries history on."""
        for index in range(self.first_new if self.is_response else 0, len(self.messages)):
            yield from ((part, index < self.first_new) for part in self.messages[index].parts)

    def judged(self) -> list[tuple[Part, Subject]]:
        """What the models rate: a response, or all that is new in a request."""
        last = len(self.messages) - 1
        new = [i for i in range(self.first_new, last) if self.messages[i].role != "system"]
        *earlier, request = self._requests_before(last + 1) or [""]
        context = _ends(request), _ends("\n".join(earlier))
        return [
            (part, _subject(part, *context))
            for index in ([last] if self.is_response else [*new, last])
            for part in _prose(self.messages[index])
        ]

    def earlier_turns(self) -> list[Subject]:
        """Every other turn, each answer with the request before it."""
        subjects: list[Subject] = []
        request = ""
        for message in self.messages[: -1 if self.is_response else self.first_new]:
            if message.role != "system":
                subjects += [_subject(part, request) for part in _prose(message)]
                request = _ends(_request_text(message)) or request
        return subjects

    def _requests_before(self, end: int) -> list[str]:
        turns: list[list[str]] = [[]]
        for message in self.messages[:end]:
            if message.role == "assistant" and turns[-1]:
                turns.append([])
            elif text := _request_text(message):
                turns[-1].append(text)
        return ["\n".join(turn) for turn in turns if turn]


def as_mapping(message: Any) -> Any:
    """Accept an SDK's message object, which callers append to their history as it is."""
    return message.model_dump(exclude_none=True) if hasattr(message, "model_dump") else message


def _prose(message: Message) -> list[Part]:
    return [part for part in message.parts if not part.rules_only and part.text.strip()]


def _request_text(message: Message) -> str:
    if message.role != "user":
        return ""
    return "\n".join(part.text for part in _prose(message) if part.stage == "request")


def _subject(part: Part, request: str, earlier_requests: str = "") -> Subject:
    if part.stage == "request":
        return Subject(part.text, is_request=True)
    return Subject(part.text, request, earlier_requests)


def _ends(text: str) -> str:
    if len(text) <= 2 * _CONTEXT_EDGE:
        return text
    return text[:_CONTEXT_EDGE] + text[-_CONTEXT_EDGE:]


def _refuse_unwieldy(messages: list[Any]) -> None:
    values = 0
    for index, message in enumerate(messages):
        pending = [(message, 1)]
        while pending:
            value, depth = pending.pop()
            if isinstance(value, str) or not isinstance(value, list | tuple | Mapping):
                continue
            values += len(value)
            if depth > MAX_DEPTH:
                raise InputTooLargeError(
                    f"messages[{index}] is nested past the limit of {MAX_DEPTH} levels"
                )
            if values > MAX_VALUES:
                raise InputTooLargeError(f"messages are past the limit of {MAX_VALUES:,} values")
            items = value.values() if isinstance(value, Mapping) else value
            pending += [(item, depth + 1) for item in items]
