"""`guardrail check`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail import Decision, InputError
from guardrail_adapters.cli.options import (
    EXIT_BLOCKED,
    ConfigFile,
    Context,
    Judges,
    load_settings,
    open_guard,
    read_context,
)
from guardrail_adapters.cli.terminal import say
from guardrail_adapters.rows.reader import RowFile
from guardrail_adapters.rows.records import MAX_ROW_CHARACTERS

_KEPT = {"safe": "kept", "harmful": "broken"}
_LIKELY_CATEGORY = 0.3
_SHOWN_CHARACTERS = 500


def check(
    prompt: Annotated[str | None, typer.Option(help="The user's request; - reads stdin.")] = None,
    response: Annotated[str | None, typer.Option(help="The model's answer; - reads stdin.")] = None,
    messages: Annotated[Path | None, typer.Option(help="A file with one conversation.")] = None,
    config: ConfigFile = None,
    judge: Judges = None,
    context: Context = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole decision.")] = False,
) -> None:
    """Check one exchange. Exit status: 0 delivered, 1 blocked, 2 error."""
    conversation = _conversation(prompt, response, messages)
    with open_guard(load_settings(config, judge)) as guard:
        decision = guard.check(conversation, read_context(context))
    changed = decision.action in ("redact", "block")
    delivered = decision.apply(conversation)[-1].get("content") if changed else None
    if as_json:
        print(json.dumps({**decision.model_dump(mode="json"), "delivered": delivered}))
    else:
        say("\n".join(explain(decision, delivered)))
    raise typer.Exit(EXIT_BLOCKED if decision.blocked else 0)


def _conversation(prompt: str | None, response: str | None, path: Path | None) -> Any:
    given = {"user": prompt, "assistant": response}
    turns = [(role, text) for role, text in given.items() if text is not None]
    if bool(turns) == bool(path):
        raise InputError("give --prompt, --response or both, or else --messages")
    if prompt == response == "-":
        raise InputError("only one of --prompt and --response can read stdin")
    if path is None:
        return [
            {"role": role, "content": _stdin() if text == "-" else text} for role, text in turns
        ]
    rows = iter(RowFile(path))
    row = next(rows)
    if row.error:
        raise InputError(f"{path}:{row.line}: {row.error}")
    if next(rows, None):
        raise InputError(f"{path} holds several conversations; use `guardrail scan`")
    return row.messages


def _stdin() -> str:
    return sys.stdin.buffer.read(MAX_ROW_CHARACTERS).decode(errors="replace")


def explain(decision: Decision, delivered: object) -> Iterator[str]:
    """The lines that describe a decision to a person, with the `delivered` text if there is one."""
    why = f"by {', '.join(decision.rules)}" if decision.rules else "no rule matched"
    if decision.status == "degraded":
        why += " (degraded)"
    yield f"{decision.action.upper():<9}  {why}"
    if (shadow := decision.shadow) and shadow.matched != decision.matched:
        yield f"shadow     would {shadow.action} by {', '.join(shadow.rules)}"
    if decision.score is not None:
        ranked = sorted(decision.categories.items(), key=lambda item: -item[1])
        likely = "".join(
            f", {name} {chance:.2f}" for name, chance in ranked if chance >= _LIKELY_CATEGORY
        )
        yield f"encoder    harm {decision.score:.3f}, agreement {decision.agreement:.2f}{likely}"
    for name, score in decision.signals.items():
        places = [place for place in decision.signal_places if place.signal == name]
        where = "".join(f", {place.part} {place.start}-{place.end}" for place in places)
        yield f"signal     {name} {score:.3f}{where}"
    if decision.escalation:
        alone = "" if decision.votes else " (no judge was asked, so the encoder decided)"
        yield f"escalated  {', '.join(decision.escalation)}{alone}"
    if voted := [f"{vote.judge} {vote.verdict}" for vote in decision.votes if vote.verdict]:
        yield f"judges     {', '.join(voted)}"
    for rule, votes in decision.rubric_votes.items():
        heard = [f"{vote.judge} {_KEPT[vote.verdict]}" for vote in votes if vote.verdict]
        yield f"rubric     {rule}: {', '.join(heard) or 'no verdict'}"
    yield from (f"known safe {name}" for name in decision.known_safe)
    yield from (f"notice     {notice}" for notice in decision.notices)
    yield from (f"failed     {failure}" for failure in decision.failures)
    if skipped := [name for name, state in decision.coverage.items() if state == "skipped"]:
        yield f"skipped    {', '.join(skipped)}"
    if isinstance(delivered, str):
        shown = delivered[:_SHOWN_CHARACTERS]
        if len(delivered) > _SHOWN_CHARACTERS:
            shown += "..."
        yield "delivered  " + shown.replace("\n", "\n           ")
    yield f"took       {decision.timings.total_ms:.0f} ms"
