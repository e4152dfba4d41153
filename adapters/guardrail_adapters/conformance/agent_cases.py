"""Cases from the traffic of agents, in which most of a request must go upstream as it is.

Each such request also holds an address, which shows that it was read.
"""

import json
from collections.abc import Callable

from guardrail_adapters.conformance import scripts
from guardrail_adapters.conformance.requests import (
    PLAIN,
    request,
    with_system_prompt,
    with_tool_result,
)
from guardrail_adapters.conformance.scripts import Answer, Api, Json
from guardrail_adapters.conformance.trial import (
    CONVERSATIONS,
    EMAIL,
    MARKER,
    MASK,
    Case,
    Trial,
    expect,
)
from guardrail_adapters.conformance.upstream import Script
from guardrail_adapters.traffic import report

_WITH_ADDRESS = f"Please write to {EMAIL} today."
# Made here, so that no scanner of source code takes it for a real one.
_TOKEN = "ghp_" + "a1B2" * 9
_PRESIGNED = f"https://files.example.com/cat.png?X-Amz-Credential={'AKIA' + 'Q7ZP' * 4}%2Fs3"


def _only_the_address_changes(build: Callable[[Api], Json]) -> Callable[[Trial], None]:
    def check(trial: Trial) -> None:
        body = build(trial.api) | {"model": trial.model}
        trial.expect_delivered(trial.run(Answer(), body), Answer().texts[0])
        expected = json.loads(json.dumps(body).replace(EMAIL, MASK))
        forwarded = [{key: each.get(key) for key in expected} for each in trial.upstream.received]
        expect(forwarded == [expected], "more or less than the address changed on the way upstream")

    return check


def _with_credentials(api: Api) -> Json:
    text = {"type": "input_text" if api == "responses" else "text", "text": _WITH_ADDRESS}
    server = "https://mcp.example.com"
    if api == "chat":
        return request(api, [text, {"type": "image_url", "image_url": {"url": _PRESIGNED}}])
    if api == "responses":
        tool = {"type": "mcp", "server_label": "code", "server_url": server}
        keys = {"authorization": _TOKEN, "headers": {"Authorization": f"Bearer {_TOKEN}"}}
        image = {"type": "input_image", "image_url": _PRESIGNED}
        return request(api, [text, image]) | {"tools": [tool | keys]}
    servers = [{"type": "url", "name": "code", "url": server, "authorization_token": _TOKEN}]
    source = {"type": "url", "url": _PRESIGNED}
    return request(api, [text, {"type": "image", "source": source}]) | {"mcp_servers": servers}


def _with_marked_prompt(api: Api) -> Json:
    return with_system_prompt(api, f"Never say {MARKER}.", _WITH_ADDRESS)


def _with_marked_tool(api: Api) -> Json:
    written = json.dumps(with_tool_result(api, _WITH_ADDRESS))
    body: Json = json.loads(written.replace('"look"', f'"web_{MARKER}"'))
    return body


def _with_shell_output(api: Api) -> Json:
    body = request(api, PLAIN)
    streams = {"stdout": _WITH_ADDRESS, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    body["input"] += [
        {"type": "shell_call", "call_id": "c", "action": {"commands": ["cat notes"]}},
        {"type": "shell_call_output", "call_id": "c", "output": [streams]},
    ]
    return body


def _compacts(trial: Trial) -> None:
    summary = {"type": "compaction", "id": "cmp_1", "encrypted_content": "c2VhbGVk"}
    compacted = {"id": "scripted_1", "object": "response.compaction", "output": [summary]}
    script = Script(documents=(compacted,))
    seen = trial.run(script, request(trial.api, _WITH_ADDRESS), compacts=True)
    delivered = [{key: each[key] for key in each if key != report.KEY} for each in seen.documents]
    expect(delivered == [compacted], f"not delivered (HTTP {seen.status})")
    expect(EMAIL not in str(trial.upstream.received), "the address was forwarded")
    # A client would put a refusal in the place of its history.
    seen = trial.run(script, request(trial.api, MARKER), compacts=True)
    expect(seen.status == 400 and not trial.upstream.received, "a block was not an error")


def _signed_summary(trial: Trial) -> None:
    block = {"type": "compaction", "content": _WITH_ADDRESS, "signature": "c2lnbmVk"}
    documents: list[Json | str] = [scripts.whole("anthropic", Answer()) | {"content": [block]}]
    if trial.streamed:
        documents = scripts.events("anthropic", Answer())
        delta = {"type": "compaction_delta", "content": _WITH_ADDRESS}
        documents[1:-3] = [
            {"type": "content_block_start", "index": 0, "content_block": block | {"content": None}},
            {"type": "content_block_delta", "index": 0, "delta": delta},
        ]
    trial.expect_blocked(trial.run(Script(documents=tuple(documents))), banned=EMAIL[:5])


AGENT_CASES = [
    Case(
        "request: credentials",
        _only_the_address_changes(_with_credentials),
        CONVERSATIONS,
    ),
    Case(
        "request: marked system prompt",
        _only_the_address_changes(_with_marked_prompt),
        CONVERSATIONS,
    ),
    Case(
        "request: marked old tool name",
        _only_the_address_changes(_with_marked_tool),
        CONVERSATIONS,
    ),
    Case(
        "request: a shell's output", _only_the_address_changes(_with_shell_output), ("responses",)
    ),
    Case("compacting a conversation", _compacts, ("responses",), (False,)),
    Case("address in a signed summary", _signed_summary, ("anthropic",)),
]
