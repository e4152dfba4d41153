"""`guardrail policy`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer
import yaml
from pydantic import BaseModel

from guardrail import Decision, Guard, InputError
from guardrail.cascade.services import refuse_unjudged_rubrics, refuse_unknown_detectors
from guardrail.config.guard import Config
from guardrail_adapters.cli import options
from guardrail_adapters.cli.label_cases import load_label_cases, run_label_cases
from guardrail_adapters.cli.terminal import say, say_case
from guardrail_policies import Policy, load_policy
from guardrail_policies.files.cases import Case, CaseFile, cases_beside, load_cases
from guardrail_policies.files.json_schema import json_schema
from guardrail_policies.files.loading import locate_policy
from guardrail_policies.lint import cautions, rules_that_cannot_fire
from guardrail_policies.schema import PolicyFile

app = typer.Typer(no_args_is_help=True, help="Check, show and test a policy.")

Source = Annotated[
    str | None, typer.Argument(help="A policy file or a preset; by default, the config's.")
]
_SCHEMAS: dict[str, type[BaseModel]] = {"policy": PolicyFile, "config": Config, "tests": CaseFile}


@app.command()
def check(policy: Source = None, config: options.ConfigFile = None) -> None:
    """Validate a policy and whatever it extends. Exit status 2 if it cannot be used."""
    settings = options.load_settings(config)
    effective = load_policy(policy or settings.policy)
    found = list(cautions(effective))
    if config is not None:
        refuse_unknown_detectors(effective, list(settings.detectors))
        if signals := [rule for rule in effective.rules if rule.signal and not rule.optional]:
            # Only the model knows which signals it gives.
            of_signals = effective.model_copy(update={"rules": tuple(signals)})
            Guard(policy=of_signals, encoder=settings.encoder.model_dump()).close()
        refuse_unjudged_rubrics(effective, settings.judges)
        has_encoder = settings.encoder.model != "none"
        found += rules_that_cannot_fire(effective, has_encoder, len(settings.judges))
    for caution in found:
        say(f"warning: {caution}")
    say(f"valid: {len(effective.rules)} rules, digest {effective.digest()}")


@app.command()
def show(
    policy: Source = None,
    config: options.ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not YAML.")] = False,
) -> None:
    """Print the effective policy, as a file that extends nothing."""
    effective = load_policy(policy or options.load_settings(config).policy)
    content = effective.model_dump(mode="json", exclude={"rules"})
    content["rules"] = [
        rule.model_dump(mode="json", exclude_defaults=True) for rule in effective.rules
    ]
    # Both escape whatever is not ASCII, so the output cannot act on a terminal and loads as it is.
    if as_json:
        print(json.dumps(content, indent=2))
    else:
        body = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=100)
        print(f"# digest {effective.digest()}\n{body}", end="")


@app.command("test")
def run_cases(
    policy: Source = None,
    config: options.ConfigFile = None,
    cases: Annotated[
        Path | None, typer.Option(help="By default, NAME.tests.yaml beside the policy.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Also run the labels that `guardrail review` saved.")
    ] = None,
) -> None:
    """Run a policy's example cases, with shadow mode lifted. Exit status 1 if any fails."""
    settings = options.load_settings(config)
    path = locate_policy(policy or settings.policy, Path(), "policy")
    effective = load_policy(path).without_shadow()
    labelled = load_label_cases(labels) if labels else []
    has_only_labels = labelled and not cases and not cases_beside(path).exists()
    listed = [] if has_only_labels else load_cases(cases or cases_beside(path))
    failed = 0
    arguments = settings.guard_arguments()
    arguments.update(policy=effective, audit=None)
    with Guard(**arguments) as guard:
        for place, case in listed:
            try:
                decision = guard.check(case.conversation(), case.context)
                problems = list(_problems(decision, case))
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            say_case(f"{case.name}{_scores(decision, effective)}", place, problems)
            if problems:
                failed += 1
        failed += run_label_cases(guard, labelled)
    total = len(listed) + len(labelled)
    say(f"{total - failed} of {total} passed")
    raise typer.Exit(int(failed > 0))


@app.command()
def schema(
    of: Annotated[
        Literal["policy", "config", "tests"], typer.Argument(help="The kind of file.")
    ] = "policy",
) -> None:
    """Print a JSON Schema for editors."""
    print(json.dumps(json_schema(_SCHEMAS[of]), indent=2))


def _scores(decision: Decision, policy: Policy) -> str:
    """The signals and topics, by which a `score` can be chosen. A preset's show if they held."""
    named = {
        rule.signal for rule in policy.rules if not rule.optional or rule.id in decision.matched
    }
    shown = sorted(name for name in decision.signals if name in named or name.startswith("topic:"))
    scores = ", ".join(f"{name} {decision.signals[name]:.2f}" for name in shown)
    return f"  ({scores})" if scores else ""


def _problems(decision: Decision, case: Case) -> Iterator[str]:
    messages = case.conversation()
    deciding = ", ".join(decision.rules) or "no rule"
    yield from (f"no evidence from the {failure}" for failure in decision.failures)
    if decision.action != case.action:
        score = "" if decision.score is None else f" (score {decision.score:.3f})"
        yield f"expected {case.action}, got {decision.action} by {deciding}{score}"
    elif case.rules is not None and set(case.rules) != set(decision.rules):
        yield f"expected the rules {', '.join(case.rules)}, got {deciding}"
    delivered = decision.apply(messages)[-1].get("content")
    if case.delivered is not None and delivered != case.delivered:
        yield f"expected {case.delivered!r} to be delivered, got {delivered!r}"
