"""The part of a conversation that the encoder reads."""

from dataclasses import dataclass

from guardrail_policies.evidence import Signal


@dataclass(frozen=True, slots=True)
class Subject:
    text: str
    """What is judged. Every token of it is read."""
    request: str = ""
    """The user turn that `text` answers."""
    earlier_requests: str = ""
    is_request: bool = False
    """`text` is a user's request, and is rated by the request head."""
    is_tool_result: bool = False
    signals: tuple[Signal, ...] = ()
    """What to score besides harm."""
    stream: str = ""
    """Names the stream that the text is from, so that its checks can share their work."""
