"""The marker at every string of the SDKs' own types. A field that a new SDK adds is tried too."""

import json
import random
import re
from functools import cache

import pytest
from anthropic.types import beta
from openai import types
from openai.types import chat, responses
from sdk_samples import HERE, leaves
from support import EMAIL, MARKER, MARKER_POLICY, rules_only

from guardrail._runtime.steps import wait
from guardrail.guard import cascade_of
from guardrail_adapters.conformance.requests import request
from guardrail_adapters.conformance.scripts import PATHS
from guardrail_adapters.traffic.factory import begin_call
from guardrail_adapters.traffic.http import BodyGuard
from guardrail_adapters.wire.routes import find_route

EVERYWHERE = {"stage": ["request", "system", "response"]}
GUARD = rules_only({"rules": [rule | EVERYWHERE for rule in MARKER_POLICY["rules"]]})
REQUESTS = {
    "chat": chat.completion_create_params.CompletionCreateParamsBase,
    "completions": types.completion_create_params.CompletionCreateParamsBase,
    "responses": responses.response_create_params.ResponseCreateParamsBase,
    "anthropic": beta.message_create_params.MessageCreateParamsBase,
}
BODIES = {
    "chat": chat.ChatCompletion,
    "completions": types.Completion,
    "responses": responses.Response,
    "anthropic": beta.BetaMessage,
}
EVENTS = {
    "chat": chat.ChatCompletionChunk,
    "completions": types.Completion,
    "responses": responses.ResponseStreamEvent,
    "anthropic": beta.BetaRawMessageStreamEvent,
}
# These hold the whole response again, as `response.completed` does.
REPEATS = re.compile(r"<response\.(created|in_progress|queued|incomplete)>")
# Ids, signatures and binary data, under the names that the SDKs give them. A key that the sender
# chose appears as `*`, so it never matches.
NOT_TEXT = re.compile(
    r"""
    \.(id|(call|tool_call|tool_use|item|file|container|caller|tool|video|approval_request)_id)$
    | \.(previous_response_id|signature|fingerprint|system_fingerprint|obfuscation)$
    | \.(encrypted_(content|index|stdout)|file_data|partial_image_b64)$
    | (<base64>|<redacted_thinking>|audio)\.data$
    | <image_generation_call>\.result$
    | <response\.audio\.delta>\.delta$
    | ^(<message>|<message_start>\.message<message>|<response\.\w+>\.response)?\.model$
    """,
    re.VERBOSE,
)


@cache
def samples_of(kind):
    found = {leaf.place: leaf.sample for leaf in leaves(kind) if not REPEATS.match(leaf.place)}
    return {place: json.dumps(sample) for place, sample in found.items()}


def filled(kind, value):
    """Each sample that must be read, with the value among seeded words at its leaf."""
    words = random.Random(19)
    for place, sample in samples_of(kind).items():
        if not NOT_TEXT.search(place):
            before, after = (" ".join(words.choices(["a", "list", "é"], k=2)) for _ in range(2))
            yield place, sample.replace(HERE, f"{before} {value} {after}")


def begin(api):
    return begin_call(cascade_of(GUARD), find_route("POST", PATHS[api]).wire)


def forwarded(api, sample):
    call = begin(api)
    return json.dumps(call.body) if wait(call.check_request(json.loads(sample))) else ""


def delivered(api, raw):
    call = begin(api)
    call.assume(request(api, "hi"))
    body = BodyGuard(call)
    wait(body.feed(raw.encode()))
    wait(body.finish())
    assert body.replacement is None, raw
    assert call.decision.status == "ok", raw
    return body.take().decode()


WAYS = {
    "request": (REQUESTS, forwarded),
    "response": (BODIES, delivered),
    "event": (EVENTS, lambda api, sample: delivered(api, f"data: {sample}\n\n")),
}


@pytest.mark.parametrize("value", [MARKER, EMAIL])
@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("way", WAYS)
def test_no_string_gets_through(way, api, value):
    kinds, passed = WAYS[way]
    samples = dict(filled(kinds[api], value))
    assert samples
    assert [place for place, sample in samples.items() if value in passed(api, sample)] == []


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("way", WAYS)
def test_harmless_text_at_any_string_passes_unchanged(way, api):
    kinds, passed = WAYS[way]
    # After an error, text that was still held is withheld.
    samples = [own for own in filled(kinds[api], "plain") if "<response.failed>" not in own[0]]
    sent = {place: (sample, passed(api, sample)) for place, sample in samples}
    expected = (lambda sample: json.dumps(json.loads(sample))) if way == "request" else str
    assert [place for place, (sample, got) in sent.items() if expected(sample) not in got] == []
