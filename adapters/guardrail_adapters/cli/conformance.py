"""`guardrail conformance`."""

import importlib.util
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Annotated, Literal

import typer

from guardrail import ConfigError, Guard
from guardrail.config.guard import Config
from guardrail.config.proxy import UpstreamConfig
from guardrail.judges.formats import formats_for
from guardrail_adapters import wrap
from guardrail_adapters.cli import options
from guardrail_adapters.cli.terminal import say
from guardrail_adapters.conformance import rule_cases
from guardrail_adapters.conformance.cases import (
    CASES,
    RULES,
    Case,
    NonconformingError,
    Trial,
    matrix,
)
from guardrail_adapters.conformance.clients import Client, PlainClient, SdkClient
from guardrail_adapters.conformance.scripts import PATHS, Answer, Api, Json
from guardrail_adapters.conformance.upstream import ScriptedUpstream
from guardrail_adapters.proxy.child import child_proxy
from guardrail_policies import load_policy
from guardrail_policies.files.documents import validate_values

Results = dict[tuple[str, Api, bool], str | None]
"""For each case, API and mode, what went wrong, if anything."""


def conformance(
    url: Annotated[
        str | None, typer.Option(help="A running proxy's base URL. By default one is started.")
    ] = None,
    upstream_port: Annotated[
        int, typer.Option(min=0, max=65_535, help="The loopback port that --url has as upstream.")
    ] = 0,
    model: Annotated[str, typer.Option(help="A model name that --url routes there.")] = "scripted",
    config: options.ConfigFile = None,
    through: Annotated[Literal["proxy", "wrap"], typer.Option()] = "proxy",
    client: Annotated[
        Literal["auto", "sdk", "http"],
        typer.Option(help="auto uses the SDKs if they are installed."),
    ] = "auto",
    show_rules: Annotated[
        bool, typer.Option("--show-rules", help="Print the rules that --url needs, and stop.")
    ] = False,
    agent_rules: Annotated[
        bool,
        typer.Option("--agent-rules", help="Run the cases for links, leaks, tools and topics."),
    ] = False,
) -> None:
    """Run every API, field, mode and failure through the guard. Exit status 1 if any fails."""
    settings = options.load_settings(config)
    rules, cases = _agent_matrix(settings) if agent_rules else (RULES, CASES)
    if show_rules:
        say("rules:\n" + "\n".join(f"  - {json.dumps(rule)}" for rule in rules))
        return
    if url and (not upstream_port or config or through == "wrap"):
        raise ConfigError("--url needs --upstream-port, and takes neither --config nor --through")
    has_sdks = all(importlib.util.find_spec(name) for name in ("openai", "anthropic"))
    if not has_sdks and (client == "sdk" or through == "wrap"):
        raise ConfigError("this needs the openai and anthropic packages")
    policy = load_policy(settings.policy).model_dump(mode="json")
    policy["mode"] = "enforce"
    policy["rules"] = [*rules, *policy["rules"]]
    if policy["allowed_tools"] is not None:
        policy["allowed_tools"].append("send")
    own = settings.model_dump(mode="json", include={"detectors", "encoder", "judges", "panel"})
    key = os.environ.get("GUARDRAIL_API_KEY", "conformance")
    with ExitStack() as stack:
        upstream = stack.enter_context(ScriptedUpstream(upstream_port))
        caller: Client
        if through == "wrap":
            guard = stack.enter_context(Guard(policy=policy, **own))
            caller = SdkClient(upstream.url, key, lambda sdk: wrap(sdk, guard))
        else:
            if url is None:
                proxy = settings.proxy.model_dump(mode="json", exclude={"api_keys_env", "keys"})
                proxy["upstreams"] = [{"url": upstream.url}]
                url = stack.enter_context(child_proxy(own | {"proxy": proxy}, policy)).url
            url = validate_values(UpstreamConfig, {"url": url}, "--url").url
            uses_sdks = has_sdks and client != "http"
            caller = SdkClient(url, key) if uses_sdks else PlainClient(url, key)
        results = _run(caller, upstream, model, cases)
    say("\n".join(_table(results, cases)))
    by = "the SDKs" if isinstance(caller, SdkClient) else "plain HTTP"
    passed = sum(problem is None for problem in results.values())
    say(f"\n{passed} of {len(results)} passed, with {by} through {through}")
    raise typer.Exit(int(passed < len(results)))


def _agent_matrix(settings: Config) -> tuple[list[Json], list[Case]]:
    """The rules and the cases for which this config has the models."""
    rules = list(rule_cases.RULES)
    cases = list(rule_cases.CASES)
    if settings.encoder.model == "default":
        rules += rule_cases.SIGNAL_RULES
        cases += rule_cases.SIGNAL_CASES
    if any(form.reads_rubric for form in formats_for(settings.judges)):
        rules += rule_cases.JUDGE_RULES
        cases += rule_cases.JUDGE_CASES
    return rules, cases


def _run(caller: Client, upstream: ScriptedUpstream, model: str, cases: list[Case]) -> Results:
    first = Trial(caller, upstream, "chat", False, model).run(Answer(), retries=False)
    if first.broken or not upstream.received:
        raise ConfigError(
            f"a first request did not reach the scripted upstream at {upstream.url}; check that "
            "the proxy is up and routes --model there, and set GUARDRAIL_API_KEY if it has keys"
        )
    results: Results = {}
    for case, api, streamed in matrix(cases):
        try:
            case.check(Trial(caller, upstream, api, streamed, model, may_refuse_calls=True))
            problem = None
        except NonconformingError as error:
            problem = str(error)
        except Exception as error:  # whatever a client makes of a damaged protocol
            problem = f"the client raised {type(error).__name__}"
        results[case.name, api, streamed] = problem
    return results


def _cell(results: Results, key: tuple[str, Api, bool]) -> str:
    if key not in results:
        return "-"
    return "FAIL" if results[key] else "ok"


def _table(results: Results, cases: list[Case]) -> Iterator[str]:
    yield " " * 34 + "".join(f"{api:<14}" for api in PATHS).rstrip()
    yield " " * 34 + ("whole stream  " * len(PATHS)).rstrip()
    for case in cases:
        line = f"{case.name:<34}"
        for api in PATHS:
            line += _cell(results, (case.name, api, False)).ljust(6)
            line += _cell(results, (case.name, api, True)).ljust(8)
        yield line.rstrip()
    for (name, api, streamed), problem in results.items():
        if problem:
            yield f"FAIL {name}, {api}, {'stream' if streamed else 'whole'}: {problem}"
