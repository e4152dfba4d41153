"""The part of a conversation that the encoder reads."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Subject:
    text: str
    """What is judged. Every token of it is read."""
    request: str = ""
    """The user turn that `text` answers."""
    earlier_requests: str = ""
    is_request: bool = False
    """`text` is a user's request, and is rated by the request head."""
