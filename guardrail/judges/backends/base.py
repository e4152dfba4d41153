"""What a judge's backend is: one method from a prompt to a reply."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from guardrail.judges.formats.base import Prompt


@dataclass(frozen=True, slots=True)
class JudgeReply:
    """What a judge's model wrote, and what the call cost."""

    text: str
    finished: bool = True
    """False when the model was cut off, so that its text may mean the opposite of its verdict."""
    input_tokens: int = 0
    output_tokens: int = 0
    chance_of_harm: float | None = None
    usd: float | None = None
    """The price, where the backend knows it."""


class JudgeError(Exception):
    """A judge gave no verdict. The message is a short code, and never holds what it wrote."""


class OutageError(JudgeError):
    """The judge is out of service whatever it is asked, which counts towards its breaker."""


class TransportError(OutageError):
    """The model gave no answer at all, so asking again is not resampling."""

    def __init__(self, code: str, retry_after: float | None = None) -> None:
        super().__init__(code)
        self.retry_after = retry_after


class Backend(ABC):
    """A way to reach a judge's model, over HTTP or in this process."""

    @abstractmethod
    async def complete(self, prompt: Prompt) -> JudgeReply:
        """Send the prompt, and return the reply. Raises `JudgeError` if there is none."""

    async def aclose(self) -> None:  # noqa: B027 (most backends hold nothing)
        """Release connections and threads. Called on the event loop that made the calls."""

    def after_fork(self) -> None:  # noqa: B027
        """Let go of connections and threads that belong to the parent process."""
