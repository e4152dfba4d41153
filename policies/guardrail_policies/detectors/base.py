"""The seam by which every test of text enters, ours and users' alike."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from guardrail_policies.evidence import Stage

T = TypeVar("T")

# Enough for the start of every built-in secret and kind of personal data.
SHORTEST_LOOKAHEAD = 64
UNBOUNDED_LOOKAHEAD = 256
LONGEST_LOOKAHEAD = 4_096


@dataclass(frozen=True, slots=True)
class Text:
    """One text that a detector is asked about, with where it comes from.

    Make one to try a detector without a guard.

    Example:
        spans = find_tickets(Text("See TKT-42", stage="response", context={"tenant": "acme"}))
    """

    value: str
    stage: Stage = "response"
    tool: str | None = None
    """The tool whose arguments or result this is, if the conversation names it."""
    context: Mapping[str, Any] = field(default_factory=dict)
    """What the caller passed as `context`."""
    system_prompt: str = ""
    """The conversation's system and developer messages."""
    _derived: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def derived(self, derive: Callable[[str], T]) -> T:
        """`derive(self.value)`, worked out once however many detectors ask for it."""
        if derive not in self._derived:
            self._derived[derive] = derive(self.value)
        result: T = self._derived[derive]
        return result


class Span(NamedTuple):
    """The characters `text.value[start:end]` that a detector found.

    A rule can pick spans by `label`, and by a least `score`.

    Example:
        Span(match.start(), match.end(), label="ticket", score=0.9)
    """

    start: int
    end: int
    label: str = ""
    score: float = 1.0


class Detector(Protocol):
    """Finds spans in a text. A plain function of a `Text` can stand in for one.

    Example:
        class Tickets:
            version = "2"
            lookahead = 16

            def detect(self, text):
                return [Span(*found.span()) for found in re.finditer(r"TKT-[0-9]+", text.value)]

        guard = Guard(policy="policy.yaml", detectors={"tickets": Tickets()})
    """

    @property
    def version(self) -> str:
        """Changes whenever the detector may find something else. It is in `Guard.digest`."""

    @property
    def lookahead(self) -> int:
        """How many characters a stream must hold back for a match to be seen whole."""

    def detect(self, text: Text) -> Iterable[Span] | Awaitable[Iterable[Span]]:
        """The spans found in `text`. A detector that users give to a guard may be async."""
