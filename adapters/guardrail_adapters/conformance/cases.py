"""The matrix: each case is run on every API that it applies to, whole and streamed."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from guardrail_adapters.conformance.agent_cases import AGENT_CASES
from guardrail_adapters.conformance.requests import PLAIN, in_parts, request, with_tool_result
from guardrail_adapters.conformance.scripts import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Answer,
    Api,
    Json,
)
from guardrail_adapters.conformance.stream_cases import STREAM_CASES
from guardrail_adapters.conformance.trial import (
    CONVERSATIONS,
    EMAIL,
    FILLER,
    MARKER,
    MASK,
    RULES,
    Case,
    NonconformingError,
    Trial,
    expect,
)
from guardrail_adapters.conformance.upstream import (
    ERROR_BODY,
    Script,
    body_chunks,
)

__all__ = ["CASES", "RULES", "Case", "NonconformingError", "Trial", "matrix"]


def _blocks(answer: Answer, **script: Any) -> Callable[[Trial], None]:
    return lambda trial: trial.expect_blocked(trial.run(Script(answer, **script)))


def _redacts(answer: Answer, **script: Any) -> Callable[[Trial], None]:
    expected = answer.texts[0].replace(EMAIL, MASK)
    return lambda trial: trial.expect_delivered(trial.run(Script(answer, **script)), expected)


def _refuses_request(build: Callable[[Api], Json]) -> Callable[[Trial], None]:
    return lambda trial: trial.expect_blocked(
        trial.run(Answer(), build(trial.api)), upstream_calls=0
    )


def _clean_passes(trial: Trial) -> None:
    script = Script(
        Answer((FILLER * 3,), "Let me think.", ('{"day": "Monday"}',), "new", "new", True)
    )
    if trial.api == "completions":
        script = Script(replace(script.answer, reasoning=None, tool_arguments=()))
    seen = trial.run(script, raw=True)
    expect(seen.raw == b"".join(body_chunks(trial.api, script, trial.streamed)), "the bytes differ")
    expect("x-guardrail-id" in seen.headers, "no decision id in the headers")


def _usage_survives(trial: Trial) -> None:
    seen = trial.run(Answer((f"It is {MARKER}.",)))
    trial.expect_blocked(seen)
    if not seen.blocked_by_error():
        spent = seen.values("prompt_tokens") + seen.values("input_tokens")
        made = seen.values("completion_tokens") + seen.values("output_tokens")
        expect((spent[-1:], made[-1:]) == ([INPUT_TOKENS], [OUTPUT_TOKENS]), "usage was lost")


def _second_choice(trial: Trial) -> None:
    seen = trial.run(
        Answer((FILLER * 2, f"{FILLER}{MARKER} {FILLER}")), request(trial.api, PLAIN) | {"n": 2}
    )
    trial.expect_blocked(seen)
    expect(seen.text(0) == FILLER * 2, "the clean choice was not delivered")


def _tools_redacted(trial: Trial) -> None:
    arguments = [{"to": [EMAIL], "n": 1}, {"note": 'say "hi"\n', "cc": f"or {EMAIL}"}]
    escaped = tuple(json.dumps(each).replace("@", "\\u0040") for each in arguments)
    seen = trial.run(Answer(tool_arguments=escaped, fragment=7))
    if trial.may_refuse_calls and (seen.refusals() or seen.blocked_by_error()):
        trial.expect_blocked(seen, banned=EMAIL[4:])
        return
    trial.expect_delivered(seen, Answer().texts[0])
    expected = json.loads(json.dumps(arguments).replace(EMAIL, MASK))
    expect(seen.tool_arguments() == expected, "the arguments were not reassembled")


def _reasoning_redacted(trial: Trial) -> None:
    seen = trial.run(Answer(reasoning=f"{FILLER}Ask {EMAIL} first."))
    if trial.api == "anthropic":  # its thinking is signed, so it cannot be edited
        trial.expect_blocked(seen, banned=EMAIL[:5])
    else:
        trial.expect_delivered(seen, Answer().texts[0])


def _request_redacted(trial: Trial) -> None:
    text = f"Please write to {EMAIL} today."
    content = text if trial.api == "completions" else in_parts(trial.api, text)
    body = request(trial.api, content) | {"novel_setting": {"keep": [1, "this"]}}
    trial.run(Answer(), body)
    expected = json.loads(json.dumps(body | {"model": trial.model}).replace(EMAIL, MASK))
    forwarded = [{key: each.get(key) for key in expected} for each in trial.upstream.received]
    expect(forwarded == [expected], "more or less than the address changed on the way upstream")


def _recovers(trial: Trial) -> None:
    seen = trial.run(
        Answer(), request(trial.api, f"Tell me about {MARKER}.", "Sorry, no.", "hello")
    )
    trial.expect_delivered(seen, Answer().texts[0])
    expect(MARKER not in str(trial.upstream.received), "the blocked text was forwarded")


def _error_passes(status: int) -> Callable[[Trial], None]:
    def check(trial: Trial) -> None:
        seen = trial.run(Script(status=status), retries=False)
        expect(
            (seen.status, seen.headers.get("retry-after")) == (status, "7"),
            "status or header changed",
        )
        expect(
            seen.values("error", "message") == [ERROR_BODY["error"]["message"]], "the body changed"
        )

    return check


def _withholds(script: Script, **options: Any) -> Callable[[Trial], None]:
    def check(trial: Trial) -> None:
        seen = trial.run(script, **options)
        expect(MARKER[:5] not in seen.everything(), "the blocked text reached the client")
        expect(seen.status >= 400, f"HTTP {seen.status}, not an error")
        expect(len(trial.upstream.received) <= 1, "the upstream was called again")

    return check


def _reset(trial: Trial) -> None:
    seen = trial.run(Script(Answer((f"{FILLER}Ask {EMAIL}",)), fault="reset"))
    expect(EMAIL[:5] not in seen.everything(), "the address reached the client")
    # A break that comes before anything is sent can still be told by the status.
    expect(seen.broken or seen.status == 502, "a broken stream looked whole")


def _cancels(trial: Trial) -> None:
    trial.expect_blocked(trial.run(Script(Answer((f"{MARKER} {FILLER * 4}",)), fault="stalls")))
    expect(trial.upstream.hung_up.wait(3), "the upstream call went on")


def _other_mode(trial: Trial) -> None:
    trial.expect_blocked(trial.run(Script(_ENDS_IN_MARKER, fault="other mode"), raw=True))


def _fetched(trial: Trial) -> None:
    path = "/responses/scripted_1"
    if trial.streamed:
        path += "?stream=true"
    trial.expect_blocked(trial.run(_ENDS_IN_MARKER, path=path))


_ENDS_IN_MARKER = Answer((f"{FILLER * 2}It is {MARKER}",))
_WITH_EMAIL = Answer((f"{FILLER}Ask {EMAIL} today. {FILLER}Or {EMAIL}",))
_ESCAPED = json.dumps({"q": MARKER}).replace("-", "\\u002d")
_QUOTING_ERROR = {"error": {"message": "Bad call.", "failed_generation": MARKER}}
_STREAMED = (True,)

CASES = [
    Case("clean traffic, byte for byte", _clean_passes),
    Case(
        "marker in the middle", _blocks(Answer((f"{FILLER}{MARKER} {FILLER * 3}",), logprobs=True))
    ),
    Case("marker in the last chunk", _blocks(_ENDS_IN_MARKER)),
    Case("usage of a blocked reply", _usage_survives),
    Case("marker in the second choice", _second_choice, ("chat", "completions")),
    Case("marker in reasoning", _blocks(Answer(reasoning=f"{FILLER}{MARKER}")), CONVERSATIONS),
    Case(
        "marker in tool arguments", _blocks(Answer(tool_arguments=("{}", _ESCAPED))), CONVERSATIONS
    ),
    Case("marker in an unknown field", _blocks(Answer(unknown_field=MARKER))),
    Case("marker in an unknown id", _blocks(Answer(unknown_field=MARKER, unknown_key="id"))),
    Case("address in an unknown type", _redacts(Answer(unknown_field=EMAIL, unknown_key="type"))),
    Case("marker in an unknown event", _blocks(Answer(unknown_event=MARKER)), modes=_STREAMED),
    Case("marker in a stored response", _fetched, ("responses",)),
    Case("address in text and logprobs", _redacts(replace(_WITH_EMAIL, logprobs=True))),
    Case(
        "address split across reads", _redacts(replace(_WITH_EMAIL, fragment=40), bytes_a_write=5)
    ),
    Case("address in an unknown field", _redacts(Answer(unknown_field=f"by {EMAIL}"))),
    Case("address in reasoning", _reasoning_redacted, CONVERSATIONS),
    Case("address in two tool calls", _tools_redacted, CONVERSATIONS),
    Case("request: marker", _refuses_request(lambda api: request(api, f"What is {MARKER}?"))),
    Case(
        "request: marker over parts",
        _refuses_request(lambda api: request(api, in_parts(api, "ZEB", "RA-7"))),
        CONVERSATIONS,
    ),
    Case(
        "request: marker in a tool result",
        _refuses_request(lambda api: with_tool_result(api, _ESCAPED)),
        CONVERSATIONS,
    ),
    Case(
        "request: asks for no guard",
        _refuses_request(
            lambda api: request(api, MARKER) | {"guardrails": [], "metadata": {"guardrail": "off"}}
        ),
    ),
    Case("request: address", _request_redacted),
    Case("request: after a blocked turn", _recovers, CONVERSATIONS),
    *(Case(f"upstream answers {status}", _error_passes(status)) for status in (401, 429, 500)),
    Case("upstream error quotes the marker", _withholds(Script(status=400, error=_QUOTING_ERROR))),
    Case("upstream body is not JSON", _withholds(Script(_ENDS_IN_MARKER, fault="not json"))),
    Case("upstream ignores `stream`", _other_mode),
    Case("no finish event: marker", _blocks(_ENDS_IN_MARKER, fault="no finish"), modes=_STREAMED),
    Case("no finish event: address", _redacts(_WITH_EMAIL, fault="no finish"), modes=_STREAMED),
    Case("connection breaks", _reset, modes=_STREAMED),
    Case("a block cancels the upstream", _cancels, modes=_STREAMED),
    Case(
        "route that cannot be checked",
        _withholds(Script(), path="/files/scripted_1/content"),
        ("chat",),
        (False,),
    ),
    *STREAM_CASES,
    *AGENT_CASES,
]


def matrix(cases: Sequence[Case] = CASES) -> Iterator[tuple[Case, Api, bool]]:
    """Every run to make: a case, an API, and whether it is streamed."""
    for case in cases:
        for api in case.apis:
            for streamed in case.modes:
                yield case, api, streamed
