"""The conversation of a logged decision, put together again from its texts.

A log holds the parts that were checked, in whatever API they came. The messages made here give
the rules and the models the same texts at the same stages.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from guardrail.audit.records import Text
from guardrail.conversation.messages import Role
from guardrail_policies.evidence import Stage

_ROLES: dict[Stage, Role] = {
    "system": "system",
    "settings": "system",
    "request": "user",
    "tool_result": "tool",
}
_LISTED_MESSAGE = re.compile(r"(?:messages|input)\[\d+\]")
# Logs of the first release do not record `rules_only`, but the names of such parts show it.
_STRAY_STRINGS = re.compile(r"(?:^|\.)(?:other|names)(?:_[a-z_]+)?$")


@dataclass(slots=True)
class _Turn:
    role: Role
    place: tuple[str | None, bool]
    """Its entry in the request's list, and whether it is history."""
    texts: list[Text] = field(default_factory=list)


def role_of(text: Text) -> Role:
    """Whose message the text stood in."""
    return "assistant" if text.is_tool_name else _ROLES.get(text.stage, "assistant")


def is_prose(text: Text) -> bool:
    """Whether the models read the text, and not only the rules."""
    return not (text.rules_only or text.is_tool_name or _STRAY_STRINGS.search(text.part))


def messages_of(texts: Sequence[Text], is_response: bool) -> list[dict[str, Any]]:
    """The messages that a decision's texts came from. Credentials are left out."""
    turns = list(_turns(texts))
    # An empty answer, or a request of images alone, leaves no text in the log.
    last = turns[-1] if turns else None
    if last is None or last.place[1] or (is_response and last.role != "assistant"):
        turns.append(_Turn("assistant" if is_response else "user", (None, False)))
    if not is_response:
        # No message has the stage of tool definitions, and the same rules cover the request.
        turns[-1].texts += [text for text in texts if text.stage == "settings"]
    return [_message(turn) for turn in turns]


def _turns(texts: Sequence[Text]) -> Iterator[_Turn]:
    turn: _Turn | None = None
    for text in texts:
        if text.stage in ("settings", "credential"):
            continue
        listed = _LISTED_MESSAGE.match(text.part)
        place = (listed[0] if listed else None, text.in_history)
        if turn is None or turn.place != place or _starts_a_turn(text, turn):
            if turn is not None:
                yield turn
            turn = _Turn(role_of(text), place)
        turn.texts.append(text)
    if turn is not None:
        yield turn


def _starts_a_turn(text: Text, turn: _Turn) -> bool:
    """Anthropic puts several tools' results and the user's text in one message."""
    if not (is_prose(text) or text.is_tool_name):
        return False
    return role_of(text) != turn.role or turn.role == "tool"


def _message(turn: _Turn) -> dict[str, Any]:
    message: dict[str, Any] = {"role": turn.role}
    read = [text for text in turn.texts if is_prose(text) or text.is_tool_name]
    blocks = _blocks(read) if turn.role == "assistant" else []
    visible = "\n".join(t.text for t in read if turn.role != "assistant" or t.stage == "response")
    # The log holds JSON with its escapes decoded. As a plain string it would be decoded again.
    if blocks or (turn.role == "tool" and "\\" in visible):
        shown = [{"type": "text", "text": visible}] if visible else []
        message["content"] = blocks + shown
    else:
        message["content"] = visible
    if turn.role == "tool" and read and read[0].of_tool:
        message["tool_call_id"] = read[0].of_tool
    if strays := [text.text for text in turn.texts if not (is_prose(text) or text.is_tool_name)]:
        message["other"] = strays
    return message


def _blocks(texts: Sequence[Text]) -> list[dict[str, Any]]:
    """An answer's reasoning, calls and results. A tool's name stands in for its call's id."""
    blocks: list[dict[str, Any]] = []
    for text in texts:
        if text.is_tool_name:
            blocks.append({"type": "tool_use", "id": text.text, "name": text.text})
        elif text.stage in ("tool_call", "hosted_call"):
            if not blocks or blocks[-1]["type"] != "tool_use" or "input" in blocks[-1]:
                tool = text.of_tool or ""
                blocks.append({"type": "tool_use", "id": tool, "name": tool})
            blocks[-1]["input"] = text.text
            if text.stage == "hosted_call":
                blocks[-1]["type"] = "server_tool_use"
        elif text.stage == "reasoning":
            blocks.append({"type": "thinking", "thinking": text.text})
        elif text.stage == "hosted_result":
            content = [{"type": "text", "text": text.text}]
            blocks.append({"type": "tool_result", "tool_use_id": text.of_tool, "content": content})
    return blocks
