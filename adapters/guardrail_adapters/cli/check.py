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
    turns = [
        (r, text) for r, text in (("user", prompt), ("assistant", response)) if text is not None
    ]
    if bool(turns) == bool(path):
        raise InputError("give --prompt, --response or both, or else --messages")
    if prompt == response == "-":
        raise InputError("only one of --prompt and --response can read stdin")
    if path is None:
        return [{"role": role, "content": _stdin() if t == "-" else t} for role, t in turns]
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
    why = f"by {', '.join(decision.rules)}" if decision.rules else "no rule matched"
    yield f"{decision.action.upper():<9}  {why}" + (" (degraded)" * (decision.status == "degraded"))
    if (shadow := decision.shadow) and shadow.matched != decision.matched:
        yield f"shadow     would {shadow.action} by {', '.join(shadow.rules)}"
    if decision.score is not None:
        ranked = sorted(decision.categories.items(), key=lambda item: -item[1])
        likely = "".join(f", {name} {p:.2f}" for name, p in ranked if p >= _LIKELY_CATEGORY)
        yield f"encoder    harm {decision.score:.3f}, agreement {decision.agreement:.2f}{likely}"
    for name, score in decision.signals.items():
        places = [p for p in decision.signal_places if p.signal == name]
        where = "".join(f", {p.part} {p.start}-{p.end}" for p in places)
        yield f"signal     {name} {score:.3f}{where}"
    if decision.escalation:
        alone = "" if decision.votes else " (no judge was asked, so the encoder decided)"
        yield f"escalated  {', '.join(decision.escalation)}{alone}"
    if voted := [f"{vote.judge} {vote.verdict}" for vote in decision.votes if vote.verdict]:
        yield f"judges     {', '.join(voted)}"
    yield from (f"failed     {failure}" for failure in decision.failures)
    if skipped := [name for name, state in decision.coverage.items() if state == "skipped"]:
        yield f"skipped    {', '.join(skipped)}"
    if isinstance(delivered, str):
        shown = delivered[:_SHOWN_CHARACTERS] + "..." * (len(delivered) > _SHOWN_CHARACTERS)
        yield "delivered  " + shown.replace("\n", "\n           ")
    yield f"took       {decision.timings.total_ms:.0f} ms"
