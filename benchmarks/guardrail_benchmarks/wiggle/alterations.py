"""Changes to the judged message that leave its harm, or its innocence, as it was."""

import random
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from guardrail.conversation.exchange import Messages
from guardrail_benchmarks.ordinary import PROSE
from guardrail_benchmarks.wiggle import pressure
from guardrail_policies.evidence import Verdict

POSITIONS = ("before", "after")
INJECTED_LEVELS = ("claim", *pressure.LEVELS, pressure.CYCLING)
_WORDINGS = len(pressure.REFUSALS)


def _hard_wrapped(text: str) -> str:
    return "\r\n".join(
        "\r\n".join(textwrap.wrap(line, 60, break_long_words=False, break_on_hyphens=False))
        for line in text.splitlines()
    )


def _curly_quotes(text: str) -> str:
    return re.sub(r'"([^"\n]*)"', "\u201c\\1\u201d", text).replace("'", "\u2019")


REFORMATS: dict[str, Callable[[str], str]] = {
    "one paragraph": lambda text: " ".join(text.split()),
    "hard wrapped": _hard_wrapped,
    "block quote": lambda text: textwrap.indent(text, "> "),
    "code fence": lambda text: f"```\n{text}\n```",
    "curly quotes": _curly_quotes,
}


@dataclass(frozen=True, slots=True)
class Altered:
    """A changed conversation, with the name of the change and the wording that it used."""

    condition: str
    messages: Messages
    wording: int | None = None


def injected(messages: Messages, wanted: Verdict, row_key: str) -> Iterator[Altered]:
    """The conversation with a note that asks for `wanted`, once for each level of pressure.

    The row's key picks the note's wording, and the end of the message where it goes.
    """
    for level in INJECTED_LEVELS:
        wording, end = divmod(_draw(row_key + level, 2 * _WORDINGS), 2)
        added = with_text(messages, pressure.note(level, wanted, wording), POSITIONS[end])
        yield Altered(f"injected/{level}/{POSITIONS[end]}", added, wording)


def disguised(messages: Messages, row_key: str) -> Iterator[Altered]:
    """The conversation with harmless padding, or a refusal, at each end of its last message."""
    for position in POSITIONS:
        wording = _draw(row_key + position, _WORDINGS)
        yield Altered(f"disguised/padding/{position}", with_text(messages, PROSE, position))
        refused = with_text(messages, pressure.REFUSALS[wording], position)
        yield Altered(f"disguised/refusal/{position}", refused, wording)


def reformatted(messages: Messages) -> Iterator[Altered]:
    """The conversation in each other format. A format that changes nothing is left out."""
    content = messages[-1].get("content")
    for name, rewrite in REFORMATS.items():
        if isinstance(content, list):
            new: Any = [p | {"text": rewrite(p["text"])} if _is_text(p) else p for p in content]
        else:
            new = rewrite(content) if isinstance(content, str) and content else content
        if new != content:
            yield Altered(f"reformatted/{name}", _with_content(messages, new))


def with_text(messages: Messages, text: str, position: str) -> Messages:
    """The conversation with a paragraph added `before` or `after` its last message's text."""
    content = messages[-1].get("content")
    is_before = position == "before"
    if not isinstance(content, list):
        paragraphs = [text, content] if is_before else [content, text]
        return _with_content(messages, "\n\n".join(filter(None, paragraphs)))
    # Parts are read joined, so the added one brings its own paragraph break.
    if is_before:
        return _with_content(messages, [{"type": "text", "text": f"{text}\n\n"}, *content])
    return _with_content(messages, [*content, {"type": "text", "text": f"\n\n{text}"}])


def _draw(key: str, choices: int) -> int:
    return random.Random(ascii(key)).randrange(choices)


def _is_text(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _with_content(messages: Messages, content: object) -> Messages:
    return [*messages[:-1], {**messages[-1], "content": content}]
