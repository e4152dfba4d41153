"""Writing redactions back into the document that an exchange was read from."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from guardrail._runtime.steps import Steps, wait_for
from guardrail._runtime.threads import in_thread
from guardrail.conversation.exchange import Exchange
from guardrail.conversation.parts import Edit, Path
from guardrail.errors import InputError
from guardrail_policies.evidence import Redaction


def edits_by_part(redactions: Iterable[Redaction]) -> dict[str, list[Edit]]:
    """The edits for each part, by its name and in order. Redactions that overlap become one."""
    places = [
        (each.part, start, -end, each.rule, each.replacement)
        for each in redactions
        for start, end in each.pieces or [(each.start, each.end)]
    ]
    edits: dict[str, list[Edit]] = {}
    for part, start, negated_end, _, replacement in sorted(places):
        own = edits.setdefault(part, [])
        if own and start < own[-1][1]:
            open_start, open_end, open_replacement = own[-1]
            own[-1] = (open_start, max(open_end, -negated_end), open_replacement)
        else:
            own.append((start, -negated_end, replacement))
    return edits


def redact(document: Any, exchange: Exchange, redactions: Iterable[Redaction]) -> None:
    """Apply the redactions, in place, to the document that `exchange` was read from."""
    edits = edits_by_part(redactions)
    parts = [part for part, _ in exchange.scanned() if part.name in edits]
    if len(parts) < len(edits):
        raise InputError("these are not the messages that this decision was made on")
    for part in parts:
        for path, value in part.edited(edits[part.name]):
            put(document, path, value)
    # A signed block cannot be edited, so one in the history is dropped whole.
    signed = {part.signed_block for part in parts if part.signed_block}
    for block in sorted(signed, key=lambda path: (len(path), path[-1]), reverse=True):
        blocks = value_at(document, block[:-1])
        del blocks[block[-1]]
        if not blocks and block[-2] == "content":  # the API rejects an empty message
            blocks.append({"type": "text", "text": "[removed]"})


def value_at(document: Any, path: Path) -> Any:
    """The value that `path` leads to in nested mappings and lists."""
    for step in path:
        document = document[step]
    return document


def put(document: Any, path: Path, value: Any) -> None:
    """Set the value that `path` leads to."""
    value_at(document, path[:-1])[path[-1]] = value


def thawed(value: Any) -> Any:
    """A copy in plain dicts and lists, which may be edited."""
    if hasattr(value, "items"):
        return {key: thawed(item) for key, item in value.items()}
    return [thawed(item) for item in value] if isinstance(value, list | tuple) else value


def redact_off_loop(
    document: object, exchange: Exchange, redactions: Sequence[Redaction]
) -> Steps[None]:
    """`redact`, on another thread if there are so many edits that they would hold up a loop."""
    work = partial(redact, document, exchange, redactions)
    if any(redaction.pieces for redaction in redactions):
        yield from wait_for(in_thread(work))
    else:
        work()
