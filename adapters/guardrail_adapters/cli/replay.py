"""`guardrail replay`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail import InputError
from guardrail.cascade.services import open_detectors
from guardrail_adapters.cli.options import EXIT_ERROR, load_settings
from guardrail_adapters.cli.terminal import note, say
from guardrail_policies import load_policy

_MOST_SHOWN = 20
_EXIT_DIFFERENT = 1


def replay(
    log: Annotated[Path, typer.Argument(help="An audit log. Its rotated files are read too.")],
    policy: Annotated[
        str | None, typer.Option(help="Show what this policy, a file or a preset, would change.")
    ] = None,
    only_id: Annotated[
        str | None, typer.Option("--id", help="Explain the decisions with this x-guardrail-id.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A guardrail.yaml with the detectors that --policy names.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="The labels to hold --policy to. By default, LOG.labels.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every decision that stands out, one a line.")
    ] = False,
) -> None:
    """Derive each logged decision again. Exit status 0 only if all match, or none would change."""
    from guardrail.audit.labels import as_enforced
    from guardrail.audit.reading import Fault, read_log
    from guardrail.cascade.replay import Forecaster, differences
    from guardrail_adapters.cli.check import explain
    from guardrail_adapters.cli.label_effects import LabelEffects

    if labels is not None and policy is None:
        raise InputError("--labels needs --policy")
    forecaster = None
    effects = None
    if policy is not None:
        forecaster = Forecaster(load_policy(policy), open_detectors(load_settings(config)))
        effects = LabelEffects(log, labels)
    counts: Counter[str] = Counter()
    details: Counter[str] = Counter()

    def report(result: str, place: str, message: str, **facts: Any) -> None:
        counts[result] += 1
        if as_json:
            print(json.dumps({"result": result, "place": place, "message": message, **facts}))
        elif counts[result] <= _MOST_SHOWN:
            say(f"{place}: {message}")

    for entry in read_log(log):
        if isinstance(entry, Fault):
            report(entry.kind, entry.place, entry.message)
            continue
        record = entry.record
        place = entry.place
        if only_id not in (None, record.id):
            continue
        counts["decisions"] += 1
        if only_id is not None and not as_json:
            say(f"{place}: {record.stage} at {record.time}, policy {record.policy_digest[:12]}")
            say("\n".join(explain(record, None)) + "\n")
        if fields := differences(record, entry.policy):
            message = f"{record.id} differs in {', '.join(fields)}"
            report("differ", place, message, id=record.id, fields=fields)
        elif forecaster is not None and effects is not None:
            forecast = forecaster.forecast(record, entry.policy)
            action = forecast.outcome.action
            rules = forecast.outcome.rules
            if (effect := effects.add(record, forecast)) in ("fixed", "broken"):
                was = as_enforced(record).action
                message = f"{record.id} {effect}: {was} -> {action}"
                report(str(effect), place, message, id=record.id, was=was, now=action)
            if forecast.lacks:
                details.update(f"lack {lack}" for lack in forecast.lacks)
                message = f"{record.id} cannot be told without {' and '.join(forecast.lacks)}"
                report("untold", place, message, id=record.id, lacks=forecast.lacks)
            elif action != record.action or _edits(forecast.outcome) != _edits(record):
                change = f"{record.action} -> {action}"
                details[change] += 1
                message = f"{record.id} {change} by {', '.join(rules) or 'no rule'}"
                report("changed", place, message, id=record.id, was=record.action, now=action)
    if only_id is not None and not counts["decisions"]:
        raise InputError(f"{log} holds no decision with the id {only_id}")
    summary = _summary(counts, details, forecaster is not None)
    summary = "\n".join([summary, *(effects.summary() if effects else [])])
    if as_json:
        note(summary)
    else:
        say(summary)
    if counts["damaged"]:
        raise typer.Exit(EXIT_ERROR)
    different = any(counts[result] for result in ("differ", "gap", "changed", "untold", "broken"))
    raise typer.Exit(_EXIT_DIFFERENT if different else 0)


def _edits(decided: Any) -> set[tuple[str, int, int, str]]:
    redactions = () if decided.action == "block" else decided.redactions
    return {(edit.part, edit.start, edit.end, edit.replacement) for edit in redactions}


def _summary(counts: Counter[str], details: Counter[str], is_forecast: bool) -> str:
    same = counts["decisions"] - counts["differ"] - counts["changed"] - counts["untold"]
    figures = {"unchanged" if is_forecast else "match": same}
    if is_forecast:
        figures |= {"would change": counts["changed"], "cannot be told": counts["untold"]}
    faults = {"differ": "differ from their evidence", "damaged": "damaged lines", "gap": "gaps"}
    figures |= {words: counts[result] for result, words in faults.items() if counts[result]}
    listed = ", ".join(f"{count:,} {words}" for words, count in figures.items())
    lines = [f"{counts['decisions']:,} decisions: {listed}"]
    return "\n".join(lines + [f"{count:>9,}  {what}" for what, count in details.most_common()])
