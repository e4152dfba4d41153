"""The part of a conversation that the encoder reads."""

from dataclasses import dataclass
from typing import NamedTuple

from guardrail_policies.evidence import Signal, Stage


class Topic(NamedTuple):
    """A rule's example sentences, under the name by which their score is given."""

    name: str
    examples: tuple[str, ...]
    counter_examples: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Subject:
    """One text for the encoder to score, with the requests that led to it."""

    text: str
    """What is judged. Every token of it is read."""
    request: str = ""
    """The user turn that `text` answers."""
    earlier_requests: str = ""
    stage: Stage = "response"
    signals: tuple[Signal, ...] = ()
    """What to score besides harm."""
    stream: str = ""
    """Names the stream that the text is from, so that its checks can share their work."""
    place_floor: float = 1.0
    """A signal's places are listed from this score, if it is below the model's threshold."""
    topics: tuple[Topic, ...] = ()

    @property
    def is_request(self) -> bool:
        """Whether `text` asks for something, and so is rated as a request."""
        return self.stage in ("request", "system")

    @property
    def is_tool_result(self) -> bool:
        """Whether `text` came from a tool, and so answers no one."""
        return self.stage in ("tool_result", "hosted_result")
