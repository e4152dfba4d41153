"""Adding a rule's message to an answer."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

BREAK = "\n\n"


def with_notices(text: str | None, notices: Iterable[str]) -> str:
    """The text, and then each distinct notice as a paragraph."""
    return BREAK.join(filter(None, [text, *dict.fromkeys(notices)]))


def is_structured(answer: str) -> bool:
    """Whether an answer is JSON, which a program reads and a notice would break."""
    if answer.lstrip()[:1] not in ("{", "["):
        return False
    try:
        json.loads(answer)
    except (ValueError, RecursionError):
        return False
    return True


def add_notices(message: dict[str, Any], notices: Sequence[str], key: str = "content") -> None:
    """Add the notices to a message whose content is a string or a list of blocks, in place."""
    content = message.get(key)
    if not isinstance(content, list):
        if not is_structured(content or ""):
            message[key] = with_notices(content, notices)
        return
    blocks = [block if isinstance(block, dict) else {"text": block} for block in content]
    spoken = "".join(str(block.get("text") or "") for block in blocks)
    if not is_structured(spoken):
        content.append({"type": "text", "text": BREAK * bool(spoken) + with_notices(None, notices)})
