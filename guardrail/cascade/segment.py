"""The result of checking one piece of a stream."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from guardrail.cascade.rules import Findings
from guardrail.cascade.user_rules import Failures
from guardrail.decision import Decision
from guardrail_policies.evidence import Redaction


class Window(NamedTuple):
    """The new stretch of a segment's text. The text round it is only there to be seen."""

    start: int
    end: int


class Advice(Enum):
    """What a stream should do with a segment."""

    RELEASE = auto()
    HOLD = auto()
    """Only the check of the whole text can say whether this may go out."""
    BLOCK = auto()


@dataclass(frozen=True, slots=True)
class Segment:
    """The result of `Cascade.check_segment`. Nothing is recorded until `conclude` is called."""

    advice: Advice
    end: int
    """How far the text is cleared: the window's end, or the start of a match that crosses it."""
    redactions: tuple[Redaction, ...]
    failures: Failures
    conclude: Callable[[], Decision]
    """Ends the stream here, and records this piece's evidence as its decision."""


def settled_findings(findings: Findings, window: Window) -> tuple[Findings, int]:
    """The new findings that end in the window, whose end moves back before any that cross it."""
    end = window.end
    for finding in sorted(findings, key=lambda finding: -finding.end):
        if finding.start < end < finding.end:
            end = finding.start
    return tuple(finding for finding in findings if window.start < finding.end <= end), end
