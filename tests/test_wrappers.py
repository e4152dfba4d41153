import asyncio
import json
import subprocess
import sys
import time
from collections import deque

import anthropic
import openai
import pydantic
import pytest
import zstandard
from support import EMAIL, MARKER, ROOT, benign_text, chat, rules_only

from guardrail import ConfigError, InputError
from guardrail_adapters import BlockedError, guarded, last_decision, wrap
from guardrail_adapters.conformance.scripts import Answer
from guardrail_adapters.conformance.stream_cases import after_a_fallback
from guardrail_adapters.conformance.upstream import Script
from guardrail_policies.scanner import Scanner

guard = rules_only()
REFUSAL = guard.policy.refusal
ASK = {"model": "m", "messages": chat("hi")}
LATE_MARKER = Answer((f"{benign_text(4)} {MARKER}",), reasoning="Thinking.")
TOOLS = Answer((f"Mail {EMAIL}",), "Thinking.", (json.dumps({"to": EMAIL}), '{"n": 1}'))


def gpt(upstream, answer, **settings):
    upstream.play(Script(answer))
    return wrap(openai.OpenAI(base_url=upstream.url, api_key="k"), guard, **settings)


def claude(upstream, answer, **settings):
    upstream.play(Script(answer))
    return wrap(anthropic.Anthropic(base_url=upstream.url[:-3], api_key="k"), guard, **settings)


def test_types_decisions_and_the_original_client(upstream):
    upstream.play(Script(Answer((MARKER,))))
    plain, decisions = openai.OpenAI(base_url=upstream.url, api_key="k"), []
    client = wrap(plain, guard, on_decision=decisions.append)
    raw = client.with_options(timeout=9).chat.completions.with_raw_response.create(**ASK)
    assert (type(client), type(raw.parse())) == (openai.OpenAI, openai.types.chat.ChatCompletion)
    assert raw.parse().choices[0].message.content == REFUSAL
    assert [(d.stage, d.action) for d in decisions] == [("request", "allow"), ("response", "block")]
    assert (last_decision().id, "block") == (
        raw.headers["x-guardrail-id"],
        raw.headers["x-guardrail-action"],
    )
    assert raw.elapsed.total_seconds() >= 0
    assert plain.chat.completions.create(**ASK).choices[0].message.content == MARKER


def test_a_requests_timings_include_its_scan(upstream, monkeypatch):
    decisions = []
    monkeypatch.setattr(Scanner, "scan", lambda *_: time.sleep(0.02) or ())
    gpt(upstream, Answer(("Hello.",)), on_decision=decisions.append).chat.completions.create(**ASK)
    assert decisions[0].stage == "request"
    assert decisions[0].timings.total_ms >= decisions[0].timings.rules_ms >= 20


def test_parse_gives_the_redacted_object(upstream):
    class Contact(pydantic.BaseModel):
        to: str

    client = gpt(upstream, Answer((json.dumps({"to": EMAIL}),)))
    parsed = client.chat.completions.parse(**ASK, response_format=Contact).choices[0].message.parsed
    assert parsed == Contact(to="[redacted]")
    assert (
        client.responses.parse(model="m", input="hi", text_format=Contact).output_parsed == parsed
    )


def test_the_chat_stream_helper(upstream):
    with gpt(upstream, TOOLS).chat.completions.stream(**ASK) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.content == "Mail [redacted]"
    assert [call.function.arguments for call in message.tool_calls] == [
        '{"to": "[redacted]"}',
        '{"n": 1}',
    ]
    with gpt(upstream, LATE_MARKER).chat.completions.stream(**ASK) as stream:
        choice = stream.until_done().current_completion_snapshot.choices[0]
    assert (choice.finish_reason, choice.message.role) == ("content_filter", "assistant")
    assert choice.message.content.endswith(f"\n\n{REFUSAL}")


@pytest.mark.parametrize("prompt", ["hi", MARKER])
def test_the_responses_stream_helper(upstream, prompt):
    with gpt(upstream, TOOLS).responses.stream(model="m", input="hi") as stream:
        final = stream.get_final_response()
    assert (final.output_text, final.output[2].arguments) == (
        "Mail [redacted]",
        '{"to": "[redacted]"}',
    )
    with gpt(upstream, LATE_MARKER).responses.stream(model="m", input=prompt) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    said = "".join(e.delta for e in events if e.type == "response.output_text.delta")
    assert events[-1].response.output_text == said
    assert said.endswith(REFUSAL)


@pytest.mark.parametrize("prompt", ["hi", MARKER])
def test_the_anthropic_stream_helper(upstream, prompt):
    with claude(upstream, TOOLS).messages.stream(**ASK, max_tokens=9) as stream:
        thinking, text, tool, _ = stream.get_final_message().content
    assert (thinking.signature, text.text, tool.input) == (
        "c2lnbmVk",
        "Mail [redacted]",
        {"to": "[redacted]"},
    )
    with claude(upstream, LATE_MARKER).messages.stream(
        model="m", messages=chat(prompt), max_tokens=9
    ) as stream:
        final = stream.get_final_message()
    assert (final.stop_reason, final.content[-1].text.strip()) == ("refusal", REFUSAL)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", ["hi", MARKER])
def test_raising_is_not_retried(upstream, stream, prompt):
    asked = {"model": "m", "messages": chat(prompt), "max_tokens": 9, "stream": stream}
    for make, route in ((gpt, lambda c: c.chat.completions), (claude, lambda c: c.messages)):
        client = make(upstream, LATE_MARKER, on_block="raise")
        with pytest.raises(BlockedError, match="blocked by no-codename") as raised:
            list(route(client).create(**asked))
        assert raised.value.decision.stage == ("response" if prompt == "hi" else "request")
        assert len(upstream.received) == (prompt == "hi")


def test_a_prefilled_answer_does_not_hide_the_history(upstream):
    messages = chat(f"{MARKER} once", "Sorry.", "hello", "Well,")
    claude(upstream, Answer()).messages.create(model="m", messages=messages, max_tokens=9)
    assert upstream.received[0]["messages"][0]["content"] == "[redacted] once"


def test_closing_a_stream_hangs_up(upstream):
    client = gpt(upstream, Answer())
    upstream.play(Script(Answer((benign_text(4),)), fault="stalls"))
    with client.chat.completions.create(**ASK, stream=True) as stream:
        next(stream)
    assert upstream.hung_up.wait(5)


def test_routes_that_cannot_be_checked_are_refused_unless_named(upstream):
    with pytest.raises(openai.PermissionDeniedError, match="allow_routes"):
        gpt(upstream, Answer()).files.list()
    assert gpt(upstream, Answer(), allow_routes=["GET /v1/files"]).files.list().data
    with pytest.raises(openai.BadRequestError, match=REFUSAL):
        gpt(upstream, Answer()).embeddings.create(model="m", input=MARKER)
    with pytest.raises(Exception, match="cannot-check-websockets"):
        gpt(upstream, Answer()).realtime.connect(model="m").enter()


def test_each_task_has_its_own_decision(upstream):
    async def both():
        async with wrap(openai.AsyncOpenAI(base_url=upstream.url, api_key="k"), guard) as client:

            async def action(prompt):
                await client.chat.completions.create(model="m", messages=chat(prompt))
                await asyncio.sleep(0.05)
                return last_decision().action

            return await asyncio.gather(action(MARKER), action("hi"), action(EMAIL))

    assert asyncio.run(both()) == ["block", "allow", "redact"]


def test_what_cannot_be_wrapped_is_refused():
    with pytest.raises(ConfigError, match="@guarded"):
        wrap(print, guard)
    with pytest.raises(ConfigError, match="on_block"):
        wrap(openai.OpenAI(api_key="k"), guard, on_block="throw")


def test_the_decorator_on_every_kind_of_function():
    prompts = []

    def plain(model, prompt, *, answer):
        prompts.append(prompt)
        return answer

    async def coroutine(model, prompt, *, answer):
        return plain(model, prompt, answer=answer)

    def generator(model, prompt, *, answer):
        yield from plain(model, prompt, answer=answer)

    async def async_generator(model, prompt, *, answer):
        for piece in plain(model, prompt, answer=answer):
            yield piece

    async def joined(pieces):
        return "".join([piece async for piece in pieces])

    readers = {
        plain: str,
        coroutine: asyncio.run,
        generator: "".join,
        async_generator: lambda g: asyncio.run(joined(g)),
    }
    for function, read in readers.items():
        prompts.clear()
        safe = guarded(guard)(function)
        assert read(safe("m", f"I am {EMAIL}", answer=f"Hi {EMAIL}")) == "Hi [redacted]"
        assert read(safe("m", MARKER, answer="fine")) == REFUSAL
        assert read(safe("m", "hi", answer=MARKER)) == REFUSAL
        assert prompts == ["I am [redacted]", "hi"]
        with pytest.raises(BlockedError):
            read(guarded(guard, on_block="raise")(function)("m", "hi", answer=MARKER))


def test_the_decorator_passes_nothing_that_it_cannot_read():
    with pytest.raises(InputError, match="must give text, not dict"):
        guarded(guard)(lambda: {"text": MARKER})()


@pytest.mark.slow
def test_a_type_checker_sees_the_sdks_own_types(tmp_path):
    program = """
from typing import assert_type
from openai import OpenAI
from guardrail import Decision, Guard
from guardrail_adapters import guarded, last_decision, wrap

@guarded(Guard())
def ask(prompt: str) -> str:
    return prompt

assert_type(wrap(OpenAI(), Guard()), OpenAI)
assert_type(ask("hi"), str)
assert_type(last_decision(), Decision | None)
"""
    (tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", str(tmp_path / "program.py")]
    # In the project's folder, mypy has the settings and the cache of `make lint`.
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr


SHAPES = {
    "tuple of messages": lambda text: tuple(chat(text)),
    "list of strings": lambda text: ["hello", text],
    "tuple of strings": lambda text: ("hello", text),
    "deque of messages": lambda text: deque(chat(text)),
    "one message": lambda text: chat(text)[0],
    "strings after messages": lambda text: [*chat("a", "b"), text],
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_decorator_reads_any_collection_and_keeps_its_type(shape):
    received = []
    functions = (
        lambda messages: received.append(messages) or "ok",
        lambda anything: received.append(anything) or "ok",
    )
    for function in map(guarded(guard), functions):
        assert (function(shape(MARKER)), function(shape(EMAIL))) == (REFUSAL, "ok")
    assert received == [shape("[redacted]")] * 2


def test_the_decorator_reads_every_usual_name_and_leaves_settings_alone():
    def ask(prompt, messages, settings):
        return str(settings["to"] == EMAIL)

    assert guarded(guard)(ask)(MARKER, chat("a", "b"), {}) == REFUSAL
    assert guarded(guard)(ask)("hi", chat("a", "b"), {"to": EMAIL}) == "True"
    assert guarded(guard)(lambda query: "ok")({"terms": [MARKER]}) == REFUSAL


@pytest.mark.parametrize("given", [iter([MARKER]), MARKER.encode(), object(), ["a", object()]])
def test_the_decorator_refuses_a_request_that_it_cannot_read(given):
    with pytest.raises(InputError, match=r"prompt(\[1\])? must be text.*request="):
        guarded(guard)(lambda prompt: "ok")(given)


def test_the_anthropic_stream_helper_gets_the_refusal_after_a_fallback(upstream):
    client = claude(upstream, Answer())
    upstream.play(Script(documents=after_a_fallback(LATE_MARKER)))
    with client.beta.messages.stream(**ASK, max_tokens=9) as stream:
        final = stream.get_final_message()
    assert (final.content[0].type, final.content[-1].text.strip()) == ("fallback", REFUSAL)


def test_a_compressed_request_is_checked(upstream):
    body = zstandard.compress(json.dumps(ASK | {"messages": chat(EMAIL)}).encode())
    options = {"headers": {"Content-Encoding": "zstd"}}
    gpt(upstream, Answer()).post("/chat/completions", cast_to=object, content=body, options=options)
    assert upstream.received[0]["messages"] == chat("[redacted]")


def test_the_decorator_finds_a_request_under_any_name():
    def named(model, user_input):
        return user_input.upper()

    def loose(*values, **named):
        return str([*values, *named.values()]).upper()

    assert guarded(guard)(named)("m", EMAIL) == "[REDACTED]"
    assert guarded(guard)(loose)("m", EMAIL) == "['M', '[REDACTED]']"
    assert guarded(guard)(loose)(messages=chat(MARKER)) == REFUSAL
    assert last_decision().stage == "request"


@pytest.mark.parametrize("previous", [None, "resp_real"])
def test_a_responses_chain_goes_on_after_a_refused_request(upstream, previous):
    create = gpt(upstream, Answer()).responses.create
    refused = create(model="m", input=MARKER, previous_response_id=previous)
    create(model="m", input="hello", previous_response_id=refused.id)
    assert [request["previous_response_id"] for request in upstream.received] == [previous]


def test_thinking_that_was_cut_short_is_not_sent_back(upstream):
    client = claude(upstream, Answer(reasoning=f"{benign_text(2)} {MARKER}"))
    with client.messages.stream(**ASK, max_tokens=9) as stream:
        content = stream.get_final_message().content
    client.messages.create(model="m", max_tokens=9, messages=chat("hi", content, "hello"))
    assert [block.type for block in content] == ["thinking", "text"]
    assert [block["type"] for block in upstream.received[1]["messages"][1]["content"]] == ["text"]


def test_keys_and_ids_that_the_sender_chose_are_redacted_too(upstream):
    gpt(upstream, Answer()).chat.completions.create(**ASK, metadata={"id": EMAIL, EMAIL: "x"})
    assert upstream.received[0]["metadata"] == {"id": "[redacted]", "[redacted]": "x"}


def test_counting_tokens_treats_history_as_history(upstream):
    claude(upstream, Answer()).messages.count_tokens(
        model="m", messages=chat(f"{MARKER} once", "No.", "hello")
    )
    assert upstream.received[0]["messages"] == chat("[redacted] once", "No.", "hello")


def test_an_error_is_redacted_and_keeps_its_code(upstream):
    client = gpt(upstream, Answer()).with_options(max_retries=0)
    upstream.play(Script(status=429, error={"error": {"message": f"Ask {EMAIL}", "code": "quota"}}))
    with pytest.raises(openai.RateLimitError) as raised:
        client.chat.completions.create(**ASK)
    assert raised.value.body == {"message": "Ask [redacted]", "code": "quota"}
