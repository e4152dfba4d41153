import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import Text
from guardrail_policies import load_policy
from guardrail_policies.scanner import Scanner


def found(text, **match):
    scanner = Scanner(load_policy({"rules": [{"id": "r", "match": match, "action": "flag"}]}))
    return [text[start:end] for _, start, end in scanner.scan(Text(text))]


DISGUISES = [
    "zebra-7",
    "Z\u200bE\u200dB\u00adR\u2060A-7",
    "\uff3a\uff25\uff22\uff32\uff21\uff0d\uff17",
    "\u0396\u0415\u0412R\u0410\u20117",
    "\U0001d419\U0001d404\U0001d401\U0001d411\U0001d400-\U0001d7d5",
    "\u1d22\u1d07\u0299\u0280\u1d00\u20137",
    "Z\u00c9BRA\u0336-7",
    "ZE\ud800BRA\ufe0f-7",
    "ZEB\x00RA-\u0667",
    r"\u005aEB\u200bRA-\ud835\udfd5",
    "ZEB\x86R\x85A\x0c-7",
    "ZEB\u0e48RA-7",
    "ZEB\x1b[0mRA-7",
    r"ZEBRA\-7",
    r"ZEBRA\\-7",
    "ZEB**RA**-7",
    "Z`E`B~~R~~A-___7",
    "ZEB<b>RA</b><!---->-7",
    "ZEBRA&#45;7",
    "&#x5a;EB&shy;RA&hyphen;&#0055;",
    "%5AEB%E2%80%8BRA%2d%EF%BC%97",
    r"ZEB*\u0052*A\u0026#45;7",
]


@pytest.mark.parametrize("disguise", DISGUISES, ids=ascii)
@pytest.mark.parametrize("match", [{"pattern": "ZEBRA-7"}, {"words": ["zebra-7"]}], ids=str)
def test_disguises_are_seen_through_with_exact_offsets(disguise, match):
    assert found(f"\ufb01ne \u200b caf\u00e9 {disguise} end", **match) == [disguise]


@given(st.text(max_size=20), st.text(max_size=20), st.sampled_from(DISGUISES))
def test_no_surrounding_text_hides_a_match(before, after, disguise):
    assert disguise in found(before + disguise + after, pattern="ZEBRA-7")


@pytest.mark.parametrize(
    "text", ["ZEB_RA-7", r"ZEB\*RA-7", "ZEB * RA-7", "ZEBRA&amp;#45;7", "ZEBRA%252D7", "ZEB~RA-7"]
)
def test_what_a_reader_sees_between_the_letters_is_no_disguise(text):
    assert found(text, pattern="ZEB ? ?RA-7") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/send?to=ada%40example.com&x=1", "ada%40example.com"),
        ("Write%20to%20ada@example.com", "ada@example.com"),
        ("&lt;ada&commat;example&#46;com&gt;", "ada&commat;example&#46;com"),
        (r"**ada\_l**@example\.com", r"ada\_l**@example\.com"),
    ],
)
def test_an_encoded_address_is_found_whole(text, expected):
    assert max(found(text, pii="email"), key=len) == expected


@pytest.mark.parametrize(
    ("word", "text", "expected"),
    [
        ("ass", "a classic assessment", []),
        ("ass", "what an _ASS_!", ["ASS"]),
        ("stra", "die Stra\u00dfe", []),
        ("project x", "Project\n  X", ["Project\n  X"]),
        ("c++", "I like C++.", ["C++"]),
        ("\u6591\u9a6c", "\u8fd9\u662f\u6591\u9a6c\u5417", ["\u6591\u9a6c"]),
        ("\u0433\u0443\u0441\u044c", "\u0413\u0423\u0421\u042c!", ["\u0413\u0423\u0421\u042c"]),
    ],
)
def test_words_match_whole(word, text, expected):
    assert found(text, words=[word]) == expected


def test_case_can_be_made_to_count():
    assert found("us US", pattern="US", case_sensitive=True) == ["US"]


def test_a_pattern_that_would_backtrack_for_ever_finishes():
    assert found("a" * 100_000 + "!", pattern="(a+)+$") == []


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("email", "ada.l+tag@mail.example.co.uk"),
        ("email", "ada\u200b\uff20example.com"),
        ("phone", "+44 20 7946 0958"),
        ("phone", "+1 (415) 555-0132"),
        ("phone", "(415) 555-0132"),
        ("phone", "415.555.0132"),
        ("phone", "020 7946 0958"),
        ("phone", "01 99 00 12 34"),
        ("card", "4111 1111 1111 1111"),
        ("card", "5555-5555-5555-4444"),
        ("card", "3782 822463 10005"),
        ("iban", "GB82 WEST 1234 5698 7654 32"),
        ("iban", "de89370400440532013000"),
    ],
)
def test_personal_data_is_found(kind, value):
    assert max(found(f"Use {value}, please.", pii=kind), key=len) == value


def test_a_card_is_found_beside_other_numbers():
    assert found("no 12 4111 1111 1111 1111 12 26", pii="card") == ["4111 1111 1111 1111"]


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",
        "GB82 WEST 1234 5698 7654 33",
        "pi is 0.4111111111111111",
        "on 2026-12-25 10:30:00 at 192.168.100.200",
        "version 1.2.3, order 123456789012, 1 000 000 000 users",
        "logo@2x.png and @decorator",
        "backup_20251225090914.sql",
        "at +48.858370 north, 12+34567890",
        "550e8400-e29b-41d4-a716-446655440000",
    ],
)
def test_look_alike_numbers_are_left_alone(text):
    assert found(text, pii=["email", "phone", "card", "iban"]) == []


BODY = "a1B2c3D4e5" * 4


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("", "AKIA" + "A1B2" * 4, ""),
        ("aws_secret_access_key = ", BODY, ""),
        ("", "ghp_" + BODY, ""),
        ("", "sk-proj-" + BODY, ""),
        ("", "sk-ant-api03-" + BODY, ""),
        ("", "xoxb-" + BODY, ""),
        ("", f"eyJ{BODY}.eyJ{BODY}.{BODY}", ""),
        ("Bearer ", BODY, ""),
        ("postgres://app:", "hunter2hunter2", "@db/main"),
        ("", f"-----BEGIN {'PRIVATE'} KEY-----\n{BODY}\nab==\n-----END PRIVATE KEY-----", ""),
    ],
)
def test_secrets_are_found(before, secret, after):
    assert found(f"it is {before}{secret}{after} now", secret=True) == [secret]


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer YOUR_PERSONAL_ACCESS_TOKEN_HERE",
        "postgres://user:password@localhost:5432/db",
        "a risk-assessment-framework-for-large-organisations",
        "the file starts with -----BEGIN PRIVATE KEY----- and goes on",
    ],
)
def test_talk_about_secrets_is_not_a_secret(text):
    assert found(text, secret="any") == []
