"""LiteLLM's functions through `wrap`, and our guardrail inside a real LiteLLM proxy."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import EMAIL, MARKER, MARKER_POLICY, ROOT, benign_text, chat, rules_only

from guardrail_adapters import BlockedError, last_decision, wrap
from guardrail_adapters.conformance.cases import CASES, Trial
from guardrail_adapters.conformance.clients import PlainClient
from guardrail_adapters.conformance.requests import request
from guardrail_adapters.conformance.scripts import PATHS, Answer
from guardrail_adapters.conformance.upstream import Script
from guardrail_benchmarks.litellm_proxy import KEY, litellm_proxy

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or its import fetches a price table
litellm = pytest.importorskip("litellm")
guard = rules_only()
REFUSAL = guard.policy.refusal


async def ask_async(settings, named):
    reply = await wrap(litellm.acompletion, guard, **settings)(**named)
    return reply, [chunk async for chunk in reply] if named["stream"] else [reply]


def ask(upstream, prompt, answer, stream, is_async, **settings):
    upstream.play(Script(Answer((answer,))))
    named = {
        "model": "openai/m",
        "messages": chat(prompt),
        "api_base": upstream.url,
        "api_key": "k",
        "stream": stream,
    }
    if is_async:
        reply, parts = asyncio.run(ask_async(settings, named))
    else:
        reply = wrap(litellm.completion, guard, **settings)(**named)
        parts = list(reply) if stream else [reply]
        assert last_decision() is not None
    assert isinstance(reply, litellm.CustomStreamWrapper if stream else litellm.ModelResponse)
    choices = [part.choices[0] for part in parts]
    text = "".join((choice.delta if stream else choice.message).content or "" for choice in choices)
    return text, choices[-1].finish_reason


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_wrapped_completion(upstream, stream, is_async):
    modes = stream, is_async
    assert ask(upstream, "hi", benign_text(3), *modes) == (benign_text(3), "stop")
    assert ask(upstream, EMAIL, f"Ask {EMAIL}", *modes) == ("Ask [redacted]", "stop")
    assert upstream.received[0]["messages"] == chat("[redacted]")
    assert ask(upstream, "hi", MARKER, *modes) == (REFUSAL, "content_filter")
    assert ask(upstream, MARKER, "fine", *modes) == (REFUSAL, "content_filter")
    assert upstream.received == []
    with pytest.raises(BlockedError):
        ask(upstream, "hi", MARKER, *modes, on_block="raise")


@pytest.fixture(scope="module")
def gateway(running_upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    tickets = {"id": "tickets", "match": {"detector": "tickets"}, "action": "redact"}
    person = {"id": "person", "match": {"words": "human"}, "action": "flag", "message": "Soon."}
    policy = MARKER_POLICY | {"rules": [*MARKER_POLICY["rules"], tickets, person]}
    (folder / "policy.yaml").write_text(json.dumps(policy))
    shutil.copy(ROOT / "tests/ticket_checks.py", folder / "our_checks.py")
    detectors = {"tickets": "our_checks:find_tickets"}
    config = {"policy": "policy.yaml", "encoder": "none", "detectors": detectors}
    (folder / "guardrail.yaml").write_text(json.dumps(config))
    url = running_upstream.url
    models = {
        "chat": ("openai/gpt-4o", url),
        "responses": ("openai/gpt-4o", url),
        "completions": ("text-completion-openai/scripted", url),
        "anthropic": ("anthropic/scripted", url.removesuffix("/v1")),
    }
    hook = {
        "guardrail": "guardrail_adapters.integrations.litellm.Guardrail",
        "mode": ["pre_call", "post_call"],
        "default_on": True,
        "guardrail_config": str(folder / "guardrail.yaml"),
    }
    guardrails = [{"guardrail_name": "guardrail", "litellm_params": hook}]
    with litellm_proxy(Path(sys.executable).with_name("litellm"), models, guardrails) as address:
        yield PlainClient(address, KEY)


SHARED = [
    "marker in the middle",
    "marker in the last chunk",
    "marker in reasoning",
    "marker in tool arguments",
    "address split across reads",
    "address in two tool calls",
    "request: after a blocked turn",
]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("case", "api"),
    [(case, api) for case in CASES if case.name in SHARED for api in case.apis],
    ids=lambda value: getattr(value, "name", value),
)
def test_inside_the_litellm_proxy(gateway, upstream, case, api, streamed):
    case.check(Trial(gateway, upstream, api, streamed, model=api))


@pytest.mark.parametrize("api", PATHS)
def test_a_request_is_redacted_or_refused_before_litellm_sends_it(gateway, upstream, api):
    trial = Trial(gateway, upstream, api, False, model=api)
    assert trial.run(Answer(), request(api, f"I am {EMAIL}")).status == 200
    assert "I am [redacted]" in str(upstream.received)
    assert (trial.run(Answer(), request(api, MARKER)).status, upstream.received) == (400, [])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("role", "shown"), [("staff", "TKT-1"), ("guest", "[redacted]")])
def test_a_users_detector_gets_the_context_in_the_metadata(
    gateway, upstream, role, shown, streamed
):
    body = request("chat", "Is TKT-1 open?") | {"metadata": {"guardrail_context": {"role": role}}}
    seen = Trial(gateway, upstream, "chat", streamed, model="chat").run(Answer(("TKT-1",)), body)
    assert seen.text() == shown
    assert f"Is {shown} open?" in str(upstream.received)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_requests_message_reaches_its_answer(gateway, upstream, api, streamed):
    trial = Trial(gateway, upstream, api, streamed, model=api)
    assert trial.run(Answer(("Yes.",)), request(api, "A human?")).text() == "Yes.\n\nSoon."
