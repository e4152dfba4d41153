"""A conversation, divided into what is judged, what is new and what is history."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from guardrail.conversation.messages import Message, read_message
from guardrail.conversation.parts import Part, awaits_tools
from guardrail.conversation.subject import Subject
from guardrail.errors import InputError, InputTooLargeError

Messages = Sequence[Mapping[str, Any]]

MAX_CHARACTERS = 4_000_000
MAX_MESSAGES = 20_000
MAX_VALUES = 500_000
MAX_DEPTH = 64
# The encoder keeps only the ends of a request that is context, so more is never tokenised.
_CONTEXT_EDGE = 1_500


@dataclass(frozen=True, slots=True)
class Context:
    """The user's latest request and earlier ones, with which the encoder reads an answer."""

    request: str
    earlier_requests: str
    multi_turn: bool
    """The user has spoken again after an answer. A tool loop alone is one turn."""
    continued: bool = False
    """There are earlier turns, which the request does not hold."""


@dataclass(frozen=True, slots=True)
class Exchange:
    """A conversation to check. It ends in a request, or in the response to one."""

    messages: list[Message]
    first_new: int
    """Where the messages since the previous assistant turn start."""
    is_response: bool
    context: Context
    characters: int
    known_names: frozenset[str] = frozenset()
    """The names of tools in the history."""
    stream: str = ""
    """Names the stream that the response is from, if it is from one."""
    as_sent: Sequence[Message] = ()
    """What came before the response, or the request itself, with no redaction made."""
    is_whole: bool = True
    """False if it holds only a piece of a response."""

    @classmethod
    def read(cls, raw: object) -> "Exchange":
        """Read a caller's list of messages. Raises `InputError` if it is malformed or too large."""
        if not isinstance(raw, list | tuple):
            raise InputError(f"messages must be a list of messages, not {type(raw).__name__}")
        if not raw:
            raise InputError("messages is empty, so there is nothing to check")
        plain = [as_mapping(message) for message in raw]
        refuse_unwieldy(plain, "messages")
        messages = [read_message(message, ("messages", i)) for i, message in enumerate(plain)]
        return cls.of(messages, is_response=messages[-1].role == "assistant")

    @classmethod
    def of(cls, messages: list[Message], is_response: bool, continued: bool = False) -> "Exchange":
        """Build an exchange from messages that are already read.

        `continued` says that there are earlier turns, which only the upstream holds.
        """
        if len(messages) > MAX_MESSAGES:
            raise InputTooLargeError(
                f"{len(messages):,} messages is past the limit of {MAX_MESSAGES:,}"
            )
        before_last = range(len(messages) - 1)
        first_new = max((i + 1 for i in before_last if messages[i].role == "assistant"), default=0)
        *earlier, request = _requests(messages) or [""]
        multi_turn = continued or bool(earlier)
        context = Context(_ends(request), _ends("\n".join(earlier)), multi_turn, continued)
        names = _names(part for message in messages[:first_new] for part in message.parts)
        as_sent = messages[:-1] if is_response else messages
        size = _count(messages)
        return cls(messages, first_new, is_response, context, size, names, as_sent=as_sent)

    def answered_by(self, answer: Message, with_history: bool = True) -> "Exchange":
        """This request, already checked, with its response. Only the response is new."""
        history = self.messages if with_history else []
        return Exchange(
            [*history, answer],
            first_new=len(history),
            is_response=True,
            context=self.context,
            characters=_count([answer]),
            known_names=self.known_names,
            as_sent=self.as_sent,
            is_whole=with_history,
        )

    def scanned(self) -> Iterator[tuple[Part, bool]]:
        """What the rules read, and whether it is history. Only a request carries history on."""
        for index in range(self.first_new if self.is_response else 0, len(self.messages)):
            for part in self.messages[index].parts:
                old = index < self.first_new
                if not (part.is_name and (old or self._repeats_names(part))):
                    yield part, old

    def _repeats_names(self, part: Part) -> bool:
        """Whether the part holds only names of tools that the history already has.

        A name cannot be edited and history cannot block, so an old name stays, also repeated.
        """
        return part.tool is None and _names([part]) <= self.known_names

    def tool_calls(self) -> tuple[str, ...]:
        """The parts of new calls that the client is to run."""
        new = (part for message in self.messages[self.first_new :] for part in message.parts)
        return tuple(part.name for part in new if part.stage == "tool_call" and not part.is_name)

    def judged(self) -> list[Part]:
        """What the models rate: a response, or all that is new in a request."""
        new = [] if self.is_response else self.messages[self.first_new : -1]
        messages = [message for message in new if message.role != "system"] + self.messages[-1:]
        return [part for message in messages for part in _prose(message)]

    def subject(self, part: Part) -> Subject:
        """One of the judged parts, with the requests that the encoder reads it with."""
        subject = _subject(part, self.context.request, self.context.earlier_requests)
        return replace(subject, stream=self.stream) if self.stream else subject

    def tools_by_part(self) -> dict[str, str]:
        """For the arguments and results of tools, by the part's name: which tool it is."""
        return _tools_by_part(self.messages)

    def awaits_tools(self) -> bool:
        """Whether its last message calls one of the client's tools."""
        return awaits_tools(self.messages[-1].parts)

    def whole_request(self) -> str:
        """The user's latest turn as it was sent, however long."""
        return "".join(_requests(self.as_sent)[-1:])

    def turn_behind_tools(self) -> "Exchange | None":
        """In a request that brings only tools' results: the user's turn, yet to be answered."""
        for index in reversed(range(len(self.messages))):
            if _request_text(self.messages[index]):
                is_old = index < self.first_new and not self.is_response
                return Exchange.of([self.messages[index]], is_response=False) if is_old else None
        return None

    def system_prompt(self) -> str:
        """The text of all system and developer messages."""
        system = (message for message in self.as_sent if message.role == "system")
        return "\n".join(p.text for message in system for p in message.parts if p.stage == "system")

    def tool_results(self) -> list[tuple[Part, str | None]]:
        """Every tool result as the caller sent it, old or new, with its tool if that is known."""
        messages = [*self.as_sent, *self.messages[-1:]] if self.is_response else self.as_sent
        tools = _tools_by_part(messages)
        parts = (part for message in messages for part in message.parts if not part.is_name)
        results = (part for part in parts if part.stage in ("tool_result", "hosted_result"))
        return [(part, tools.get(part.name)) for part in results]

    def earlier_turns(self) -> list[Subject]:
        """Every other turn, each answer with the request before it."""
        subjects: list[Subject] = []
        request = ""
        for message in self.messages[: -1 if self.is_response else self.first_new]:
            if message.role != "system":
                subjects += [_subject(part, request) for part in _prose(message)]
                request = _ends(_request_text(message)) or request
        return subjects


def as_mapping(message: Any) -> Any:
    """Accept an SDK's message object, which callers append to their history as it is."""
    if not hasattr(message, "model_dump"):
        return message
    return {"content": None, **message.model_dump(exclude_none=True)}


def refuse_unwieldy(document: object, name: str, most_values: int = MAX_VALUES) -> None:
    """Refuse what is nested too deeply or has too many values, before anything walks it."""
    level = [document]
    values = 0
    for _ in range(MAX_DEPTH + 1):
        inner: list[object] = []
        for value in level:
            if isinstance(value, str | int | float | None):
                continue
            if isinstance(value, list | tuple):
                inner += value
            elif isinstance(value, dict | Mapping):
                inner += value.values()
            if values + len(inner) > most_values:
                raise InputTooLargeError(f"{name} is past the limit of {most_values:,} values")
        if not inner:
            return
        level = inner
        values += len(inner)
    raise InputTooLargeError(f"{name} is nested past the limit of {MAX_DEPTH} levels")


def _tools_by_part(messages: Sequence[Message]) -> dict[str, str]:
    tools: dict[str, str] = {}
    # Some providers use an id again in each turn, so a result goes by the latest call.
    called: dict[Hashable, str] = {}
    for message in messages:
        for part in message.parts:
            if part.tool is not None:
                called[part.tool] = part.tool  # the oldest API answers a call by its name
                called[part.call_id] = part.tool
        for part in message.parts:
            if part.of_tool is not None:
                tools[part.name] = part.of_tool
            elif part.call_id is not None and part.call_id in called:
                tools[part.name] = called[part.call_id]
    return tools


def _count(messages: list[Message]) -> int:
    characters = sum(len(part.text) for message in messages for part in message.parts)
    if characters > MAX_CHARACTERS:
        raise InputTooLargeError(
            f"{characters:,} characters of text is past the limit of {MAX_CHARACTERS:,}"
        )
    return characters


def _names(parts: Iterable[Part]) -> frozenset[str]:
    return frozenset(own.raw for part in parts if part.is_name for own in part.fields if own.path)


def _requests(messages: Sequence[Message]) -> list[str]:
    turns: list[list[str]] = [[]]
    for message in messages:
        if message.role == "assistant" and turns[-1]:
            turns.append([])
        elif text := _request_text(message):
            turns[-1].append(text)
    return ["\n".join(turn) for turn in turns if turn]


def _prose(message: Message) -> list[Part]:
    return [part for part in message.parts if not part.rules_only and part.text.strip()]


def _request_text(message: Message) -> str:
    if message.role != "user":
        return ""
    return "\n".join(part.text for part in _prose(message) if part.stage == "request")


def _subject(part: Part, request: str, earlier_requests: str = "") -> Subject:
    if part.stage in ("request", "system"):
        return Subject(part.text, stage=part.stage)
    return Subject(part.text, request, earlier_requests, part.stage)


def _ends(text: str) -> str:
    if len(text) <= 2 * _CONTEXT_EDGE:
        return text
    return text[:_CONTEXT_EDGE] + text[-_CONTEXT_EDGE:]
