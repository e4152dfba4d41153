"""Invariant 8, and what each streaming mode promises."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EMAIL, INSULT, MARKER, MARKER_POLICY, benign_text, rules_only

from guardrail import Guard
from guardrail._runtime.steps import wait
from guardrail.cascade.rules import Rules
from guardrail.guard import cascade_of
from guardrail_adapters.conformance import scripts
from guardrail_adapters.conformance.observed import Seen, documents_in
from guardrail_adapters.conformance.requests import request
from guardrail_adapters.conformance.scripts import PATHS, Answer
from guardrail_adapters.conformance.upstream import Script, body_chunks
from guardrail_adapters.traffic.factory import begin_call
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
        Scanner, "scan", lambda s, text: scanned.append(len(text.value)) or scan(s, text)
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


def test_half_an_event_withholds_the_tail_and_is_no_block():
    chunks = [*chat_events({"content": "Hello"}), b'data: {"choices": [{"delta": {"content": "ZEB']
    _, final, decision = relay(RULES, "chat", chunks)
    assert (final.raw, decision.action) == (b"", "allow")


@pytest.mark.parametrize("fault", ["error event", "half an event"])
@pytest.mark.parametrize("api", PATHS)
def test_a_stream_that_fails_keeps_what_was_released_and_no_more(api, fault):
    script = Script(Answer((f"{LONG} {EMAIL[:8]}",)), fault=fault)
    early, final, decision = relay(RULES, api, body_chunks(api, script, True))
    assert (final.text(), decision.action) == (early.text(), "allow")
    assert len(early.text()) > len(LONG) / 2
    assert bool(final.values("error", "message")) == (fault == "error event")


@pytest.mark.parametrize("half", [b"da", b"data: ", b"event: ping\n", b"data: [DO"])
def test_any_half_of_an_event_withholds_the_tail(half):
    assert relay(RULES, "chat", [*chat_events({"content": EMAIL[:8]}), half])[1].raw == b""


def test_an_error_that_repeats_the_text_loses_it():
    *events, last = scripts.events("responses", Answer((EMAIL[:8],)))
    failed = last["response"] | {"status": "failed", "error": {"message": "Failed."}}
    error = {"error": {"message": "Failed."}, "choices": [{"delta": {"content": EMAIL[:8]}}]}
    streams = {
        "responses": [*events, {"type": "response.failed", "response": failed}],
        "chat": [error],
    }
    for api, stream in streams.items():
        _, final, _ = relay(RULES, api, map(scripts.on_the_wire, stream))
        assert "ada@" not in final.everything()
        assert final.values("error", "message") == ["Failed."]


def only_tokens(key, token):
    spelled = {"content": [{"token": token}]} if key == "logprobs" else [4242]
    return scripts.on_the_wire({"choices": [{"index": 0, "delta": {}, key: spelled}]})


@pytest.mark.parametrize("mode", ["segments", "hold"])
@pytest.mark.parametrize("key", ["logprobs", "token_ids"])
@pytest.mark.parametrize("text", [MARKER, EMAIL, "nothing"])
def test_tokens_that_come_before_their_text_share_its_fate(text, key, mode):
    chunks = [only_tokens(key, text[:4]), only_tokens(key, text[4:])]
    chunks += chat_events({"content": LONG}, {"content": f" {text}"})
    _, final, _ = relay(rules_only(MARKER_POLICY | {"streaming": mode}), "chat", chunks)
    if text == "nothing":
        assert final.raw == b"".join(chunks)
    else:
        assert final.values("token") + final.values("token_ids") == []


def test_tokens_that_no_text_follows_are_read_and_those_with_their_text_flow():
    assert relay(RULES, "chat", [only_tokens("logprobs", t) for t in ("ZEB", "RA-7")])[2].blocked
    for api in ("chat", "completions", "responses"):
        early, _, _ = relay(RULES, api, [wire(api, Answer((LONG,), logprobs=True, fragment=20))])
        assert len(early.text()) > len(LONG) / 2


def fragments(*calls):
    listed = [
        {"index": at, "id": i, "function": {"name": n, "arguments": a}} for at, i, n, a in calls
    ]
    return chat_events(*({"tool_calls": [call]} for call in listed))


@pytest.mark.parametrize(
    "calls",
    [
        [(0, "a", "f", '{"a":"ZEB'), (0, "b", "f", 'RA-7"}')],
        [(0, "a", "f", '{"a":"ZEB'), (-1, None, None, 'RA-7"}')],
        [(0, "a", "ZEB", "{}"), (0, "b", "RA-7", "{}")],
        [(0, "a", "f", '{"a":"Z'), (0, "b", "f", "EB"), (0, "c", "f", 'RA-7"}')],
    ],
)
def test_fragments_are_checked_as_the_sdk_joins_them(calls):
    assert relay(RULES, "chat", fragments(*calls))[2].rules == ("no-codename",)


@pytest.mark.parametrize("allowed", [["delete_draft"], ["delete", "_draft"]])
def test_a_tool_must_be_allowed_however_its_fragments_are_joined(allowed):
    chunks = fragments((0, "a", "delete", ""), (0, "b", "_draft", "{}"))
    assert relay(rules_only({"allowed_tools": allowed}), "chat", chunks)[2].blocked


@pytest.mark.parametrize("api", PATHS)
def test_a_surrogate_pair_split_over_two_chunks_is_one_character(api):
    def halves(text):
        """Each chunk holds one half of the bold letter, as a JSON escape."""
        split = text.replace("\U0001d419", "\ud835\udc19").replace("\U0001d426", "\ud835\udc26")
        events = scripts.events(api, Answer((split,), fragment=1))
        return [f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n".encode() for e in events]

    _, final, decision = relay(RULES, api, halves("\U0001d419EBRA-7"))
    assert (decision.action, final.text()) == ("block", REFUSAL)
    assert relay(RULES, api, halves("ada@example.co\U0001d426 ok"))[1].text() == "[redacted] ok"
    clean = halves("\U0001d419oo")
    assert relay(RULES, api, clean)[1].raw == b"".join(clean)


def test_streamed_keys_that_are_redacted_stay_distinct():
    text = json.dumps({EMAIL: LONG, "bob@example.com": 2})
    _, final, _ = relay(RULES, "chat", [wire("chat", Answer((text,)))])
    assert json.loads(final.text()) == {"[redacted]": LONG, "[redacted] (2)": 2}


@pytest.mark.parametrize(
    ("note", "action"), [("new", "allow"), (EMAIL, "redact"), (MARKER, "block")]
)
def test_a_field_outside_the_choices_is_not_scanned_once_for_each(monkeypatch, note, action):
    scans, scan = [], Rules.scan
    monkeypatch.setattr(Rules, "scan", lambda *given: scans.append(1) or scan(*given))
    events = [
        {"choices": [{"index": i, "delta": {"content": "a"}}], "novel": note} for i in range(100)
    ]
    _, final, decision = relay(RULES, "chat", map(scripts.on_the_wire, events), n=100)
    assert len(scans) < 500
    assert (decision.action, final.refusals()) == (action, 100 * (action == "block"))
    assert (note in final.everything()) == (action == "allow")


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
