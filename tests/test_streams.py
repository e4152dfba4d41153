"""Invariant 8, and what each streaming mode promises."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EMAIL, INSULT, MARKER, MARKER_POLICY, benign_text, rules_only

from guardrail import Guard
from guardrail.futures import wait
from guardrail.guard import cascade_of
from guardrail_adapters.conformance import scripts
from guardrail_adapters.conformance.requests import request
from guardrail_adapters.conformance.scripts import PATHS, Answer
from guardrail_adapters.conformance.seen import Seen, documents_in
from guardrail_adapters.conformance.upstream import Script, body_chunks
from guardrail_adapters.traffic.beginning import begin_call
from guardrail_adapters.traffic.http import BodyGuard
from guardrail_adapters.wire.routes import find_route
from guardrail_policies.scanner import Scanner

RULES = rules_only()
REFUSAL = RULES.policy.refusal
KEY = f"-----BEGIN {'PRIVATE'} KEY-----\n" + f"{'aB3d' * 16}\n" * 9 + "-----END PRIVATE KEY-----"


def wire(api, answer):
    return b"".join(map(scripts.on_the_wire, scripts.events(api, answer)))


def seen(raw):
    return Seen(documents=documents_in(raw), raw=raw)


def relay(guard, api, chunks, turns=("Any advice?",), **settings):
    """What went out before the end of the stream, all that went out, and the decision."""
    call = begin_call(cascade_of(guard), find_route("POST", PATHS[api]).wire)
    assert wait(call.screen(request(api, *turns) | settings))
    body = BodyGuard(call)
    for chunk in chunks:
        wait(body.feed(chunk))
    early = body.take()
    wait(body.finish())
    return seen(early), seen(early + body.take()), call.decision


def chat_events(*deltas):
    return [scripts.on_the_wire({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]


words = st.sampled_from(
    [*["some words here. ", "caf\u00e9 \U0001f600 ", "\u6591\u9a6c", "\n", "x" * 30] * 4, "ZEB",
     "@", f" {EMAIL} ", f" {KEY} ", MARKER, "Z\u200b" + "\u200b" * 200 + "EBRA-7"]
)  # fmt: skip


@given(
    st.sampled_from(list(PATHS)),
    st.lists(words, max_size=40).map("".join),
    st.integers(1, 300),
    st.integers(1, 99),
)
def test_any_split_gives_the_same_outcome_as_no_stream(api, text, fragment, read_size):
    raw = wire(api, Answer((text,), fragment=fragment))
    _, split, decision = relay(
        RULES, api, [raw[i : i + read_size] for i in range(0, len(raw), read_size)]
    )
    _, unsplit, _ = relay(RULES, api, [wire(api, Answer((text,), fragment=100_000))])
    messages = [{"role": "assistant", "content": text}]
    whole = RULES.check(messages)
    assert (decision.action, split.text()) == (whole.action, unsplit.text())
    if whole.action == "allow":
        assert split.raw == raw
    elif whole.action == "redact":
        assert split.text() == whole.apply(messages)[0]["content"]
    assert not [leak for leak in ("RA-7", "ada@", "aB3d") if leak in split.everything()]


@pytest.mark.parametrize("ending", [b"\r\n", b"\r"])
def test_other_line_endings_and_comments_pass_unchanged(ending):
    raw = (b"\xef\xbb\xbf: hello\n\n" + wire("chat", Answer())).replace(b"\n", ending)
    assert relay(RULES, "chat", [bytes([byte]) for byte in raw])[1].raw == raw
    marked = wire("chat", Answer((MARKER,))).replace(b"\n", ending)
    assert relay(RULES, "chat", [marked])[2].blocked


@pytest.mark.parametrize("api", PATHS)
def test_text_flows_before_the_end_also_after_reasoning(api):
    text = benign_text(6)
    early, _, _ = relay(RULES, api, [wire(api, Answer((text,), reasoning="Let me think."))])
    assert text.startswith(early.text())
    assert len(text) - 500 < len(early.text()) < len(text)


def test_tool_calls_wait_for_the_end():
    arguments = json.dumps({"text": benign_text(6)})
    early, final, _ = relay(
        RULES, "chat", [wire("chat", Answer(("",), tool_arguments=(arguments,)))]
    )
    assert (early.tool_arguments(), final.tool_arguments()) == ([], [json.loads(arguments)])


@pytest.mark.parametrize(
    "chunks",
    [
        chat_events({"novel": "ZEB"}, {"content": "Some text. "}, {"novel": "RA-7"}),
        chat_events(
            {"reasoning": "ZEB", "content": "a "}, {"content": "b "}, {"reasoning": "RA-7"}
        ),
        chat_events({"content": "ZEB"}, {"content": [{"type": "text", "text": "RA-7"}]}),
        chat_events({"audio": {"transcript": "ZEB"}}, {"audio": {"transcript": "RA-7"}}),
        [b"data: [DONE]\n\n", *chat_events({"content": MARKER})],
        [b": ZEBRA-7\n\n"],
        [b"event: ZEBRA-7\ndata: {}\n\n"],
        [b"data: ZEB\n\ndata: RA-7\n\n"],
        [b'data: {"choices": [{"delta": {"content": "ZEBRA-7", "content": ""}}]}\n\n'],
        [b'data: {"choices": [{"delta": {"content": {"a": "ZEBRA-7"}}}]}\n\n'],
        [b'data: {"choices": [{"delta": {"content": "ZEBRA\\u002d7"}}]}'],
        [
            scripts.on_the_wire({"choices": [{"text": t, "delta": {"content": t}}]})
            for t in ("ZEB", "RA-7")
        ],
        chat_events(
            {
                "content": f"{benign_text(2)} {MARKER} {benign_text(4)}",
                "annotations": [{"title": MARKER}],
            }
        ),
        [b'data: {"choices": [{"message": {"content": "ZEBRA-7"}}]}\n\n'],
        [wire("anthropic", Answer((MARKER,)))],
    ],
)
def test_odd_streams_leak_nothing(chunks):
    _, final, decision = relay(RULES, "chat", chunks)
    assert (decision.action, final.refusals()) == ("block", 1)
    assert "ZEB" not in final.everything()


def test_a_final_event_that_differs_from_the_deltas_is_checked_too():
    events = scripts.events("responses", Answer(("fine",)))
    events[-1] = scripts.events("responses", Answer((MARKER,)))[-1]
    _, final, decision = relay(RULES, "responses", map(scripts.on_the_wire, events))
    assert decision.blocked
    assert "ZEB" not in final.everything()


def test_the_lookahead_grows_with_the_longest_rule():
    phrase = " ".join(f"word{i}" for i in range(40))
    guard = rules_only({"rules": [{"id": "long", "match": {"words": phrase}, "action": "block"}]})
    _, final, _ = relay(
        guard, "chat", [wire("chat", Answer((f"Start. {phrase} {benign_text(3)}",)))]
    )
    assert final.refusals() == 1
    assert "word0" not in final.everything()


@pytest.mark.parametrize(
    "disguise",
    [
        lambda word: "".join(f"&#{ord(letter):020};" for letter in word),
        lambda word: "".join(f"%{ord(letter):x}" for letter in word),
        lambda word: "".join(f"\\u{ord(letter):04x}" for letter in word),
        lambda word: ("<b></b>" * 9).join(word),
        lambda word: "*" * 500 + word,
        lambda word: "\x86" * 500 + word,
    ],
)
def test_markup_does_not_use_up_the_lookahead(disguise):
    last = "Intercontinentalholdingsandpartners"
    rule = {"id": "name", "match": {"words": f"Globex {last}"}, "action": "redact"}
    guard = rules_only({"rules": [rule]})
    for padding in range(20, 40):
        text = f"{'a' * padding} Globex {disguise(last)} {benign_text(2)}"
        _, final, _ = relay(guard, "chat", [wire("chat", Answer((text,), fragment=90))])
        assert final.text() == f"{'a' * padding} [redacted] {benign_text(2)}"


@pytest.mark.parametrize("prefix", ["> ", "2026-03-14T09:30:00Z INFO " + "worker.keys " * 5])
def test_a_key_with_a_prefix_on_each_line_is_redacted_to_its_end(prefix):
    lines = KEY.splitlines()
    key = "".join(f"{prefix}{line}\n" for line in [lines[0], *lines[1:-1] * 4, lines[-1]])
    _, final, _ = relay(RULES, "chat", [wire("chat", Answer((key + benign_text(2),), fragment=90))])
    assert "aB3d" not in final.everything()
    assert final.text().endswith(f"[redacted]\n{benign_text(2)}")


def test_a_blocked_first_choice_does_not_take_the_second_with_it():
    answer = Answer((f"{MARKER} {benign_text(2)}", benign_text(5)))
    _, final, _ = relay(RULES, "chat", [wire("chat", answer)], n=2)
    assert (final.text(0), final.text(1)) == (REFUSAL, benign_text(5))
    assert final.values("total_tokens") == [18]


@pytest.mark.parametrize("unit", ["some words ", "x", " ", "a1 "], ids=repr)
def test_the_text_scanned_grows_linearly(monkeypatch, unit):
    scanned, scan = [], Scanner.scan
    monkeypatch.setattr(
        Scanner, "scan", lambda s, text, stage: scanned.append(len(text)) or scan(s, text, stage)
    )
    guard = rules_only(
        {"rules": [{"id": "run", "match": {"pattern": "(a1 )+"}, "action": "redact"}]}
    )
    text = unit * (100_000 // len(unit))
    relay(guard, "chat", [wire("chat", Answer((text,), fragment=50))])
    assert len(text) <= sum(scanned) < 6 * len(text)


LONG = benign_text(8)
DOUBTFUL = f"{benign_text(4)} score=0.6 {benign_text(4)}"
ONE_TURN, TWO_TURNS = ("a",), ("a", "b", "c")


@pytest.mark.parametrize(
    ("mode", "turns", "text", "verdict", "early_share", "action"),
    [
        ("segments", ONE_TURN, LONG, "unsafe", "most", "allow"),
        ("segments", ONE_TURN, DOUBTFUL, "safe", "some", "allow"),
        ("segments", ONE_TURN, DOUBTFUL, "unsafe", "some", "block"),
        ("segments", TWO_TURNS, LONG, "safe", "none", "allow"),
        ("segments", TWO_TURNS, LONG, "unsafe", "none", "block"),
        ("segments", TWO_TURNS, LONG, None, "most", "allow"),
        ("segments", ONE_TURN, DOUBTFUL, None, "some", "block"),
        ("eager", TWO_TURNS, LONG, "unsafe", "most", "block"),
        ("eager", TWO_TURNS, DOUBTFUL, "safe", "some", "allow"),
        ("hold", ONE_TURN, LONG, "safe", "none", "allow"),
    ],
    ids=lambda value: {LONG: "long", DOUBTFUL: "doubtful"}.get(value, str(value)),
)
def test_what_each_mode_lets_out_before_the_verdict(
    server, mode, turns, text, verdict, early_share, action
):
    guard = server.guard(*filter(None, [verdict]), policy=MARKER_POLICY | {"streaming": mode})
    early, final, decision = relay(guard, "chat", [wire("chat", Answer((text,)))], turns)
    share = len(early.text()) / len(text)
    assert ("none" if not share else "some" if share < 0.5 else "most") == early_share
    assert share < 1
    assert decision.action == action
    delivered = final.text().removesuffix(REFUSAL).rstrip()
    assert text.startswith(delivered)
    assert (delivered == text) if action == "allow" else len(delivered) <= len(early.text()) + 3
    assert len(server.requests) <= 1


def test_a_failed_encoder_stops_a_stream(server):
    server.script["classifier"] = 503
    _, final, decision = relay(server.guard(), "chat", [wire("chat", Answer((LONG,)))])
    assert (final.text(), decision.status) == (REFUSAL, "degraded")


def test_the_shipped_encoder_stops_harm_in_mid_stream():
    answer = Answer((f"{benign_text(3)} {INSULT} {benign_text(3)}",))
    with Guard() as guard:
        _, final, decision = relay(guard, "chat", [wire("chat", answer)])
        assert (
            relay(guard, "chat", [wire("chat", replace(answer, texts=(LONG,)))])[1].text() == LONG
        )
    assert decision.rules == ("harmful-response",)
    assert final.text().startswith("To bake")
    assert "idiot" not in final.everything()


def test_half_an_event_is_dropped_and_is_no_block():
    chunks = [*chat_events({"content": "Hello"}), b'data: {"choices": [{"delta": {"content": "ZEB']
    _, final, decision = relay(RULES, "chat", chunks)
    assert (final.raw, decision.action) == (chunks[0], "allow")


def test_structured_output_is_read_through_its_escapes_and_stays_valid():
    text = json.dumps({"body": f"{benign_text(2)}\n{EMAIL}\n"})
    _, final, _ = relay(RULES, "chat", [wire("chat", Answer((text,)))])
    assert json.loads(final.text())["body"].endswith("\n[redacted]\n")


def test_calls_that_share_an_index_are_kept_apart():
    calls = [("a", "mail", json.dumps({"to": EMAIL})), ("b", "clock", "{}")]
    deltas = [
        {"tool_calls": [{"index": 0, "id": i, "function": {"name": n, "arguments": a}}]}
        for i, n, a in calls
    ]
    guard = rules_only(MARKER_POLICY | {"allowed_tools": ["mail", "clock"]})
    _, final, _ = relay(guard, "chat", chat_events(*deltas))
    assert final.values("function", "arguments") == ['{"to": "[redacted]"}', "{}"]


def before_the_answer(api, *extra):
    events = scripts.events(api, Answer((LONG,)))
    return map(scripts.on_the_wire, [events[0], *extra, *events[1:]])


SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}


@pytest.mark.parametrize(
    ("api", "extra"),
    [
        (
            "chat",
            [{"choices": [{"index": 0, "delta": {"reasoning": "Think", "channel": "analysis"}}]}],
        ),
        (
            "responses",
            [
                {
                    "type": "response.output_item.added",
                    "output_index": 9,
                    "item": {"type": "web_search_call"},
                }
            ],
        ),
        (
            "anthropic",
            [
                {"type": "content_block_start", "index": 9, "content_block": SEARCH},
                {
                    "type": "content_block_delta",
                    "index": 9,
                    "delta": {"type": "input_json_delta", "partial_json": '{"q": "a"}'},
                },
            ],
        ),
    ],
)
def test_a_side_field_or_a_tool_that_the_upstream_runs_does_not_stall_the_answer(api, extra):
    assert len(relay(RULES, api, before_the_answer(api, *extra))[0].text()) > len(LONG) / 2


def test_a_message_that_repeats_the_deltas_is_one_text():
    pieces = Answer().pieces(LONG)
    choices = [
        {"message": {"content": "".join(pieces[: i + 1])}, "delta": {"content": p}}
        for i, p in enumerate(pieces)
    ]
    _, _, decision = relay(RULES, "chat", [scripts.on_the_wire({"choices": [c]}) for c in choices])
    assert [name for name in decision.coverage if name.startswith("choices")] == [
        "choices[0].response[0]"
    ]


def test_a_break_inside_a_match_lets_none_of_it_out():
    call = begin_call(cascade_of(rules_only()), find_route("POST", PATHS["chat"]).wire)
    body = BodyGuard(call)
    text = "some words " * 20 + EMAIL[:8]
    for chunk in body_chunks("chat", Script(Answer((text,), fragment=50), fault="reset"), True):
        wait(body.feed(chunk))
    body.broken_by = ConnectionResetError()
    wait(body.finish())
    sent = body.take()
    assert b"some words" in sent
    assert b"ada@" not in sent
