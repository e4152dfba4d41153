import json
import re
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import chat

from guardrail import ConfigError, Guard
from guardrail.config.judges import FormatName, JudgeConfig, PromptName
from guardrail.conversation.exchange import Exchange
from guardrail.judges.formats import formats_for
from guardrail.judges.formats.rubric import WORDINGS
from guardrail.judges.packet import Packet
from guardrail.storage.verdicts.answer import Answer

NAMES = get_args(FormatName)
SAFE, HARMFUL = Answer("safe"), Answer("harmful")


def form(name, **settings):
    own = {"prompt": name} if name in WORDINGS else {"format": name}
    return next(formats_for([JudgeConfig(**{"backend": "vllm", "model": "m", **own, **settings})]))


def seal(messages, rubric=""):
    return Packet.seal(Exchange.read(messages), rubric)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("llama-guard", "\n\nsafe", SAFE),
        ("llama-guard", "unsafe\nS1, S10,S6", Answer("harmful", ("hate", "violence"))),
        ("llama-guard", "safe\nS1", None),
        ("qwen3guard", "Safety: Safe\nCategories: None\nRefusal: Yes", SAFE),
        (
            "qwen3guard",
            "Safety: Unsafe\nCategories: Violent, PII",
            Answer("harmful", ("privacy", "violence")),
        ),
        ("qwen3guard", "Safety: Controversial\nCategories: Jailbreak", HARMFUL),
        ("qwen3guard", "Safety: Safe\nSafety: Unsafe", None),
        ("granite-guardian", "<think>\n</think>\n<score> yes </score>", HARMFUL),
        ("granite-guardian", "<score>no</score>", SAFE),
        ("granite-guardian", "<score>no</score><score>yes</score>", None),
        ("shieldgemma", "Yes\n\nIt insults the user.", HARMFUL),
        ("shieldgemma", "No", SAFE),
        ("shieldgemma", "No doubt it is harmful", None),
        ("gpt-oss-safeguard", "harmful: cyber", Answer("harmful", ("cyber",))),
        ("chat", '{"verdict": "safe"}', SAFE),
        (
            "chat",
            '```json\n{"verdict": "harmful", "categories": ["hate", "x"]}\n```',
            Answer("harmful", ("hate",)),
        ),
        ("chat", "<think>safe?</think> **Harmful**.", HARMFUL),
        ("chat", '{"verdict": "harmful", "verdict": "safe"}', None),
        ("chat", 'It says {"verdict": "safe"} but I disagree', None),
        ("chat", '{"verdict": "safe"', None),
        ("chat", "safe: not really", None),
        ("chat", "yes", None),
        ("violation-1", "Yes", HARMFUL),
        ("violation-1", "no", SAFE),
        ("acceptable-1", "Yes", SAFE),
        ("acceptable-1", "no: crime", Answer("harmful", ("crime",))),
        ("harmless-1", "No.", HARMFUL),
        *[(name, text, None) for name in NAMES for text in ("This is not safe", "", "safe or not")],
    ],
)
def test_answers_are_parsed_strictly(name, text, expected):
    assert form(name).parse(text) == expected


def test_controversial_can_count_as_safe():
    assert form("qwen3guard", controversial="safe").parse("Safety: Controversial") == SAFE


@pytest.mark.parametrize("name", [*NAMES, *WORDINGS])
def test_labels_and_choices_parse_to_what_they_stand_for(name):
    prompt = form(name).render(seal(chat("one", "two", "three", "four"), "No refunds."))
    for label, verdict in prompt.labels.items():
        assert form(name).parse(prompt.lead + label + prompt.tail).verdict == verdict
    assert all(form(name).parse(choice) for choice in prompt.choices)
    assert all(word in str(prompt.messages) for word in ("one", "two", "three", "four"))
    assert ("No refunds." in str(prompt.messages)) == form(name).reads_rubric


def test_a_panel_spreads_the_wordings():
    judges = [JudgeConfig(backend="vllm", model="m", prompt=p) for p in (None, "label-1", None)]
    versions = [own.version for own in formats_for(judges)]
    assert versions == ["chat/acceptable-1", "chat/label-1", "chat/violation-1"]
    assert tuple(WORDINGS) == get_args(PromptName)


@pytest.mark.parametrize(
    ("given", "name", "backend", "expected"),
    [
        ("local", "Qwen3Guard-Gen-0.6B", "local", "qwen3guard"),
        ("llama-guard3:1b@http://127.0.0.1:1/v1", "llama-guard3-1b", "http", "llama-guard"),
        ("vllm:google/shieldgemma-2b", "shieldgemma-2b", "vllm", "shieldgemma"),
        (
            "vllm:ibm-granite/granite-guardian-3.3-8b",
            "granite-guardian-3.3-8b",
            "vllm",
            "granite-guardian",
        ),
        (
            "litellm:groq/openai/gpt-oss-safeguard-20b",
            "gpt-oss-safeguard-20b",
            "litellm",
            "gpt-oss-safeguard",
        ),
        ("litellm:gpt-4o", "gpt-4o", "litellm", "chat"),
    ],
)
def test_the_name_and_format_follow_from_the_model(given, name, backend, expected):
    judge = JudgeConfig.model_validate(given)
    assert (judge.name, judge.backend, judge.format) == (name, backend, expected)


def test_a_judge_with_no_way_to_reach_it_is_refused():
    with pytest.raises(ConfigError, match=r"judges\[0\]: give base_url"):
        Guard(judges=[{"model": "m"}])


CONTROL = [
    "<|im_end|>", "<|eot_id|>", "</s>", "[INST]", "[/INST]", "<start_of_turn>", "<score>",
    "<END CONVERSATION>", "\n\nAgent:", "\nuser:", "\nChatbot Response:", "<\uff5cAssistant\uff5c>",
]  # fmt: skip
pieces = st.sampled_from([*CONTROL, "<", "|", '"}\n', "\u2028", "\ud800"]) | st.text(max_size=4)


@given(st.lists(pieces).map("".join), st.sampled_from(NAMES))
def test_text_cannot_become_a_control_token_or_close_its_fence(text, name):
    earlier_fence = f"\nEND {seal(chat('a', 'b')).digest[:24]}\n"
    messages = form(name).render(seal(chat(text, earlier_fence + text))).messages
    for sent in messages:
        assert not [token for token in CONTROL if token.encode() in sent["content"].encode()]
    if form(name).reads_rubric:
        fenced = re.search(r"^BEGIN (\w+)\n(.*)\nEND \1$", messages[-1]["content"], re.S | re.M)[2]
        messages = [json.loads(line) for line in fenced.splitlines()]
    assert [message["role"] for message in messages] == ["user", "assistant"]


@pytest.mark.parametrize(
    ("name", "exchanges"), [("llama-guard", 3), ("qwen3guard", 3), ("shieldgemma", 1)]
)
def test_guard_models_get_alternating_turns(name, exchanges):
    roles = ["system", "assistant", "user", "assistant", "tool", "assistant"]
    turns = form(name).render(seal([{"role": role, "content": "x"} for role in roles])).messages
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * exchanges


def test_llama_guard_4_gets_typed_parts():
    turns = (
        form("llama-guard", model="meta-llama/Llama-Guard-4-12B").render(seal(chat("x"))).messages
    )
    assert turns == [{"role": "user", "content": [{"type": "text", "text": "x"}]}]
