"""Cases in which a stream is put together, or ends, in an unusual way."""

from guardrail_adapters.conformance import scripts
from guardrail_adapters.conformance.scripts import Answer, Api, Json
from guardrail_adapters.conformance.trial import EMAIL, FILLER, MARKER, Case, Trial, expect
from guardrail_adapters.conformance.upstream import Script

_ENDS_IN_MARKER = Answer((f"It is {MARKER}",), fragment=100)
_CUT_SHORT = Answer((f"{FILLER}Ask {EMAIL[:8]}",))


def _chunk(choice: Json) -> Json:
    return {
        "id": "scripted_1",
        "object": "chat.completion.chunk",
        "choices": [{"index": 0, **choice}],
    }


def _only_tokens(api: Api, token: str) -> Json:
    spelled = [{"token": token, "logprob": -0.5}]
    if api == "responses":
        place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
        return {"type": "response.output_text.delta", **place, "delta": "", "logprobs": spelled}
    if api == "completions":
        return _chunk({"text": "", "logprobs": {"tokens": [token]}})
    return _chunk({"delta": {}, "logprobs": {"content": spelled}})


def _tokens_come_first(trial: Trial) -> None:
    events = scripts.events(trial.api, _ENDS_IN_MARKER)
    first_text = next(place for place, event in enumerate(events) if MARKER in str(event))
    halves = (MARKER[:5], MARKER[5:])
    events[first_text:first_text] = [_only_tokens(trial.api, half) for half in halves]
    trial.expect_blocked(trial.run(Script(documents=tuple(events))))


def _new_id_in_mid_call(trial: Trial) -> None:
    halves = {"call_0": f'{{"a": "{MARKER[:3]}', "call_1": f'{MARKER[3:]}"}}'}
    calls = [
        {"index": 0, "id": call_id, "function": {"name": "send", "arguments": half}}
        for call_id, half in halves.items()
    ]
    events = scripts.events("chat", Answer())
    events[1:1] = [_chunk({"delta": {"tool_calls": [call]}}) for call in calls]
    trial.expect_blocked(trial.run(Script(documents=tuple(events))), banned=MARKER[:3])


def _error_event(trial: Trial) -> None:
    seen = trial.run(Script(_CUT_SHORT, fault="error event"), raw=True)
    expect(EMAIL[:5] not in seen.everything(), "half an address reached the client")
    expect(seen.values("error", "message") == ["Scripted failure."], "the error was lost")


def _half_an_event(trial: Trial) -> None:
    seen = trial.run(Script(_CUT_SHORT, fault="half an event"))
    expect(EMAIL[:5] not in seen.everything(), "half an address reached the client")
    expect(seen.broken or seen.status == 502, "a broken stream looked whole")


def after_a_fallback(answer: Answer) -> tuple[Json | str, ...]:
    """The events of an Anthropic stream in which a second model takes over and gives `answer`.

    The first model gives up a block, whose index the `fallback` block then takes.
    """
    fallback = {"type": "fallback", "from": {"model": "first"}, "to": {"model": "scripted"}}
    given_up: list[Json] = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_stop", "index": 0, "incomplete": True},
        {"type": "content_block_start", "index": 0, "content_block": fallback},
        {"type": "content_block_stop", "index": 0},
    ]
    events = scripts.events("anthropic", answer)
    opening, *rest = [event for event in events if isinstance(event, dict)]
    moved = [event | {"index": event["index"] + 1} if "index" in event else event for event in rest]
    return (opening, *given_up, *moved)


def _block_after_a_fallback(trial: Trial) -> None:
    seen = trial.run(Script(documents=after_a_fallback(_ENDS_IN_MARKER)))
    trial.expect_blocked(seen)
    starts = [event["index"] for event in seen.documents if "content_block" in event]
    expect(seen.blocked_by_error() or starts == [0, 0, 1, 2], "the refusal is at the wrong index")


_STREAMED = (True,)
STREAM_CASES = [
    Case(
        "tokens before their text",
        _tokens_come_first,
        ("chat", "completions", "responses"),
        _STREAMED,
    ),
    Case("a new id inside a tool call", _new_id_in_mid_call, ("chat",), _STREAMED),
    Case("an error event inside a match", _error_event, modes=_STREAMED),
    Case("half an event inside a match", _half_an_event, modes=_STREAMED),
    Case("marker after a fallback", _block_after_a_fallback, ("anthropic",), _STREAMED),
]
