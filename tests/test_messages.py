"""Every part of a message is checked, and only what a rule found is changed."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EMAIL, MARKER, MARKER_POLICY, chat, rules_only

from guardrail import InputError, InputTooLargeError
from guardrail.conversation.exchange import MAX_CHARACTERS

guard = rules_only()
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def answer(**fields):
    return [*chat("hi"), {"role": "assistant", "content": None, **fields}]


def call(arguments, name="send"):
    function = {"name": name, "arguments": arguments}
    return answer(tool_calls=[{"id": "c1", "type": "function", "function": function}])


def texts(*pieces):
    return [{"type": "text", "text": piece} for piece in pieces]


def placements(text):
    escaped = "".join(f"\\u{ord(c):04x}" for c in text)
    return {
        "request": chat(text),
        "request before the response": chat(text, "ok"),
        "response": chat("hi", text),
        "split parts": answer(content=[*texts(text[:3]), IMAGE, *texts(text[3:])]),
        "refusal": answer(refusal=text),
        "reasoning": answer(reasoning_content=text),
        "thinking": answer(content=[{"type": "thinking", "thinking": text}]),
        "arguments": call(json.dumps({"to": [{"deep": text}]})),
        "escaped arguments": call(f'{{"to": "{escaped}"}}'),
        "cut-off arguments": call(f'{{"to": "{text}'),
        "parsed arguments": call({"to": text}),
        "old function call": answer(function_call={"name": "f", "arguments": f'"{text}"'}),
        "tool use": answer(content=[{"type": "tool_use", "name": "f", "input": {"to": text}}]),
        "tool result": [*call("{}"), {"role": "tool", "content": f'{{"a": "{escaped}"}}'}],
        "first of two results": [
            *call("{}"),
            {"role": "tool", "content": text},
            {"role": "tool", "content": "ok"},
        ],
        "result block": [{"role": "user", "content": [{"type": "tool_result", "content": text}]}],
        "unknown field": answer(content="ok", annotations=[{"title": text}]),
        "unknown block": answer(content=[{"type": "novel", "body": text}]),
    }


@pytest.mark.parametrize("place", placements(""))
def test_a_marker_blocks_wherever_it_is(place):
    assert guard.check(placements(MARKER)[place]).rules == ("no-codename",)
    assert guard.check(placements("nothing")[place]).action == "allow"


@pytest.mark.parametrize("place", placements(""))
def test_an_address_is_redacted_wherever_it_is(place):
    messages = placements(EMAIL)[place]
    original = copy.deepcopy(messages)
    decision = guard.check(messages)
    cleaned = decision.apply(messages)
    assert decision.action == "redact"
    assert json.dumps(cleaned).count("[redacted]") == 1
    assert guard.check(cleaned).action == "allow"
    assert messages == original


def test_only_the_matched_string_changes():
    block = {"type": "text", "text": f"to {EMAIL}.", "cache_control": {"type": "ephemeral"}}
    messages = answer(content=[block], extra=1)
    expected = answer(content=[{**block, "text": "to [redacted]."}], extra=1)
    assert guard.check(messages).apply(messages) == expected


leaves = st.text(max_size=8) | st.just(f'"{EMAIL}\n') | st.integers() | st.none() | st.booleans()
values = st.recursive(
    leaves, lambda c: st.lists(c) | st.dictionaries(st.text(max_size=3), c), max_leaves=8
)


@given(
    values,
    st.sampled_from([EMAIL, r"\d\d", r'[",:\[\]{}].{0,5}', "l, .", r"(?s).+"]),
    st.booleans(),
)
def test_redacted_arguments_stay_valid_json(value, pattern, escaped):
    rule = {"id": "r", "match": {"pattern": pattern}, "action": "redact", "replacement": '"\\'}
    messages = call(json.dumps({"key": value}, ensure_ascii=escaped), name="")
    decision = rules_only({"rules": [rule | {"stage": "tool_call"}]}).check(messages)
    arguments = decision.apply(messages)[-1]["tool_calls"][0]["function"]["arguments"]
    assert isinstance(json.loads(arguments), dict)
    assert pattern != EMAIL or EMAIL not in arguments


@given(st.text(st.characters(exclude_characters="@7")))
def test_clean_text_passes_unchanged(text):
    messages = chat(text + "\ud83d", text)
    assert guard.check(messages).apply(messages) == messages


def test_a_signed_block_is_never_edited():
    signed = {"type": "thinking", "thinking": EMAIL, "signature": "abc"}
    messages = answer(content=[signed, *texts("ok")])
    assert guard.check(messages).action == "block"
    later = [*messages, *chat("go on")]
    assert guard.check(later).apply(later)[1]["content"] == texts("ok")


def test_an_image_is_recorded_as_skipped():
    coverage = guard.check(
        [*chat("a", "b"), {"role": "user", "content": [IMAGE]}, *chat("", "c")[1:]]
    ).coverage
    assert coverage == {
        "messages[0].content": "context",
        "messages[1].content": "context",
        "messages[2].content[0]": "skipped",
        "messages[3].content": "checked",
    }


def test_a_conversation_goes_on_after_a_block_without_the_blocked_text():
    messages = chat(f"say {MARKER}", "Sorry.", "hello")
    decision = guard.check(messages)
    assert decision.action == "redact"
    assert decision.apply(messages) == chat("say [redacted]", "Sorry.", "hello")
    assert guard.check([*messages, *chat("", "Hi!")[1:]]).action == "allow"


def test_a_blocked_decision_gives_only_the_refusal():
    messages = chat("hi", MARKER)
    refusal = {"role": "assistant", "content": guard.policy.refusal}
    assert guard.check(messages).apply(messages) == [refusal]


def test_a_stage_narrows_a_rule():
    narrow = rules_only({"rules": [MARKER_POLICY["rules"][0] | {"stage": "tool_call"}]})
    blocked = {place for place, m in placements(MARKER).items() if narrow.check(m).blocked}
    assert blocked == {p for p in placements("") if p.endswith(("arguments", "call", "use"))}


def test_all_tools_are_allowed_until_some_are_listed():
    listed = rules_only({"allowed_tools": ["search"]})
    assert guard.check(call("{}", "delete")).action == "allow"
    assert listed.check(call("{}", "search")).action == "allow"
    assert listed.check(call("{}", "delete")).rules == ("allowed-tools",)
    assert listed.check([*call("{}", "delete"), *chat("hello")]).action == "allow"


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ("hello", "must be a list"),
        ([], "empty"),
        (["hello"], r"messages\[0\] must be an object"),
        ([{"role": "bot", "content": "x"}], r"messages\[0\].role must be one of"),
        ([{"role": ["user"], "content": "x"}], r"role must be one of"),
        ([{"role": "user", "text": "x"}], r"messages\[0\] has no content"),
        (chat("a", 5), r"messages\[1\].content must be a string or a list of parts, not int"),
        (chat([{"type": "text"}]), r"content\[0\].text must be a string"),
        (answer(tool_calls=[{}]), r"tool_calls\[0\].name must be a string"),
    ],
)
def test_malformed_input_names_its_place(messages, expected):
    with pytest.raises(InputError, match=expected):
        guard.check(messages)


def test_input_past_a_limit_is_refused_and_up_to_it_is_read():
    assert guard.check(chat("a" * (MAX_CHARACTERS - len(MARKER)) + MARKER)).blocked
    cycle = []
    cycle.append(cycle)
    for messages in (chat("a" * (MAX_CHARACTERS + 1)), answer(extra=cycle), chat("a") * 20_001):
        with pytest.raises(InputTooLargeError, match="limit"):
            guard.check(messages)


def test_a_word_that_starts_its_own_part_is_found():
    words = rules_only({"rules": [{"id": "w", "match": {"words": MARKER}, "action": "block"}]})
    assert words.check(chat(texts("Summarise this", MARKER))).blocked
    assert words.check(chat("hi", json.dumps({"a": f"x\n{MARKER}"}))).blocked


def test_blocks_with_no_text_are_not_malformed_or_counted():
    blocks = [
        {"type": "reasoning.text", "signature": "abc"},
        {"type": "image", "base64": "A" * 5_000_000},
    ]
    assert guard.check(answer(content=blocks)).action == "allow"
