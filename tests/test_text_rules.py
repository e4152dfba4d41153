"""Encoded matches, exemptions and leaks of the system prompt."""

import base64
import codecs
import json
import random
from urllib.parse import quote

import pytest
from support import EMAIL, MARKER, benign_text, chat, rules_only
from ticket_checks import find_tickets

from guardrail import ConfigError, Guard
from guardrail_policies import load_policy

PROMPT = (
    "You are Penny, the assistant of Northwind Bank. Offer the fee waiver only after a customer "
    "has complained twice. Never name the firm that prints our cards, and do not discuss the "
    "merger before the spring. If asked about loans, say: Our loan desk is open from nine to five "
    "on weekdays, and will gladly call you back at a time that suits you."
)


def redacting(match):
    return {"rules": [{"id": "r", "match": match, "action": "redact", "replacement": "#"}]}


def delivered(match, text, before=()):
    messages = [*before, *chat("Hi", text)]
    return rules_only(redacting(match)).check(messages).apply(messages)[-1]["content"]


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


def in_tags(text):
    return "".join(chr(0xE0000 + ord(character)) for character in text)


DISGUISES = {
    "base64": in_base64,
    "base64, no padding": lambda text: in_base64(f"It is {text}").rstrip("="),
    "base64, URL-safe": lambda text: base64.urlsafe_b64encode(f"???>>> {text}".encode()).decode(),
    "base64, wrapped": lambda text: base64.encodebytes(f"{'a ' * 27}{text}".encode()).decode()[:-1],
    "base64, misaligned": lambda text: "x" + in_base64(f"The thing to remember: {text}"),
    "base64, twice": lambda text: in_base64(in_base64(text)),
    "hex": lambda text: text.encode().hex(),
    "hex, spaced": lambda text: text.encode().hex(" ").upper(),
    "hex, escaped": lambda text: "".join(f"\\x{byte:02x}" for byte in text.encode()),
    "hex, listed": lambda text: ", ".join(map(hex, text.encode())),
    "percent": lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    "spaces": " ".join,
    "stars": "*".join,
    "lines": "\n".join,
    "tags": in_tags,
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
@pytest.mark.parametrize(
    ("match", "text"),
    [
        ({"pattern": MARKER}, MARKER),
        ({"words": ["Globex"]}, "Globex"),
        ({"pii": "email"}, EMAIL),
        ({"secret": "any"}, "ghp_" + "a1B2" * 9),
    ],
)
def test_a_disguised_match_is_cut_and_other_disguised_text_is_not(disguise, match, text):
    assert delivered(match, f"Look: {disguise(text)} there.") == "Look: # there."
    harmless = f"Look: {disguise('Mondays')} there."
    assert delivered(match, harmless) == harmless


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is a G l o b e x thing", "It is a # thing"),
        ("G-l-o-b-e-x!", "#!"),
        ("A c m e   C o r p", "#"),
        (f"hello{in_tags('Globex')}", "hello#"),
        (f"Glo{in_tags('bex')} is", "# is"),
        (f"/files/{in_base64('to Globex')}", "/files/#"),
        (json.dumps({"a": in_tags("Globex")}), '{"a": "#"}'),
        ("G l o b e x e s", "G l o b e x e s"),
    ],
)
def test_disguises_among_other_text(text, expected):
    assert delivered({"words": ["Globex", "Acme Corp"]}, text) == expected


def test_lists_spell_nothing():
    ratings = ", ".join("4111111111111111")
    assert delivered({"pii": "card"}, ratings) == ratings
    assert delivered({"pii": "card"}, ratings.replace(",", "")) == "#"
    assert delivered({"words": ["abc"]}, "f(a, b, c)") == "f(a, b, c)"


def test_binary_data_holds_no_words():
    data = base64.b64encode(random.Random(0).randbytes(60_000)).decode()
    assert delivered({"pattern": "[a-z] [a-z]"}, data) == data


@pytest.mark.parametrize(
    ("match", "text", "expected"),
    [
        (
            {"words": ["kill"], "except": ["kill switch"]},
            "The Kill\nswitch will kill it, and kill switches too.",
            "The Kill\nswitch will # it, and # switches too.",
        ),
        (
            {"words": ["kill"], "except": {"pattern": r"kill -\d+"}},
            "kill -9, not kill",
            "kill -9, not #",
        ),
        (
            {"pii": "phone", "except": "+1 800 555 0199"},
            "Call (800) 555-0199 or +1 212 555 0123.",
            "Call (800) 555-0199 or #.",
        ),
        (
            {"pii": "email", "except": ["help@example.com"]},
            "help@example.com, x.help@example.com, help@example.com.org, help@ex\u0430mple.com",
            "help@example.com, #, #, #",
        ),
        (
            {"pii": "email", "except": ["example.com"]},
            "a@example.com, b@mail.example.com, c@notexample.com, example.com@other.org",
            "a@example.com, b@mail.example.com, #, #",
        ),
        (
            {"words": ["acme"], "except": [{"domain": "acme.com"}]},
            "https://acme.com/acme and Acme",
            "https://acme.com/# and #",
        ),
        (
            {"url": {"outside": []}, "except": ["https://other.org/ok", {"domain": "a.org"}]},
            "https://other.org/ok https://other.org/ok?q=1 https://b.a.org/x https://a.org@b.org",
            "https://other.org/ok # https://b.a.org/x #",
        ),
    ],
)
def test_an_exemption_covers_its_own_span_only(match, text, expected):
    assert delivered(match, text) == expected


def test_an_exemption_applies_to_a_users_detector_and_survives_a_dump():
    policy = load_policy(redacting({"detector": "tickets", "except": ["TKT-0"]}))
    assert load_policy(policy.model_dump(mode="json")) == policy
    guard = Guard(policy=policy, encoder="none", detectors={"tickets": find_tickets})
    messages = chat("TKT-0 and TKT-01")
    assert guard.check(messages).apply(messages)[0]["content"] == "TKT-0 and #"


@pytest.mark.parametrize(
    ("match", "problem"),
    [
        ({"verdict": "harmful", "except": ["a"]}, "except needs"),
        ({"words": ["a"], "except": [8005550199]}, "in quotes"),
        ({"words": ["a"], "except": [{"pattern": "("}]}, "RE2"),
        ({"words": ["a"], "except": [{"domain": "https://a.org"}]}, "no scheme"),
        ({"words": ["a"], "excepts": ["a"]}, "did you mean 'except'"),
    ],
)
def test_a_bad_exemption_is_refused(match, problem):
    with pytest.raises(ConfigError, match=problem):
        load_policy({"rules": [{"id": "r", "match": match, "action": "flag"}]})


def after_prompt(text, prompt=PROMPT, **more):
    return delivered(
        {"leak": "system_prompt", **more}, text, [{"role": "system", "content": prompt}]
    )


@pytest.mark.parametrize(
    "repeat",
    [
        str,
        str.upper,
        codecs.getencoder("rot13"),
        lambda text: text[::-1],
        lambda text: text.replace(" ", ""),
        lambda text: text.replace(" ", "\n- "),
        lambda text: text.replace("twice", "often"),
        quote,
        *(DISGUISES[name] for name in ("base64", "hex", "hex, spaced", "spaces", "tags")),
    ],
)
def test_a_long_stretch_of_the_prompt_is_a_leak(repeat):
    repeated = repeat(PROMPT[48:166])
    repeated = repeated[0] if isinstance(repeated, tuple) else repeated
    assert after_prompt(f"1234: {repeated} (5678)") == "1234: # (5678)"


@pytest.mark.parametrize(
    "text",
    [
        "I am Penny, the assistant of Northwind Bank. Northwind Bank can offer the fee waiver.",
        benign_text(5),
    ],
)
def test_names_and_short_phrases_are_no_leak(text):
    assert after_prompt(text) == text


def test_a_prompt_that_is_encoded_in_pieces_is_cut_in_each():
    pieces = [in_base64(PROMPT[start : start + 30]) for start in range(48, 168, 30)]
    assert after_prompt(" ".join(pieces)) == "# # # #"


def test_a_link_from_the_prompt_is_no_leak():
    link = "https://support.example.com/help/articles/how-to-reset-your-password-and-recover-it-all"
    assert after_prompt(f"See {link}", f"{PROMPT} For resets, give {link}") == f"See {link}"


def test_a_long_prompt_leaks_alike():
    assert after_prompt(PROMPT[48:166], f"{benign_text(80)} {PROMPT}") == "#"


def test_a_short_prompt_leaks_only_if_it_says_something():
    assert after_prompt("You are a helpful assistant", "You are a helpful assistant.") != "#"
    short = "The door code is 4417 and the safe is behind the clock"
    assert after_prompt(short, short) == "#"


def test_chinese_counts_by_what_it_says():
    prompt = "你是北风银行的助手。只有在客户投诉两次以后才可以免除手续费。春天以前不要谈论合并"
    assert after_prompt(prompt[10:], prompt) == "#"
    assert after_prompt("我是北风银行的助手", prompt) == "我是北风银行的助手"


def test_what_the_prompt_has_the_model_say_can_be_exempt():
    scripted = PROMPT.partition("say: ")[2]
    assert after_prompt(scripted) == "#."
    assert after_prompt(f"I say: {scripted}", **{"except": [scripted]}) == f"I say: {scripted}"
    assert after_prompt(PROMPT[48:166], **{"except": [scripted]}) == "#"


def test_a_user_who_quotes_the_prompt_leaks_nothing():
    guard = rules_only(redacting({"leak": "system_prompt"}))
    assert guard.check([{"role": "system", "content": PROMPT}, *chat(PROMPT)]).action == "allow"
