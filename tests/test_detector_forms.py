"""The forms that each built-in detector finds, and the look-alikes that it leaves.

In each text, what must be found stands between ⟦ and ⟧, and nothing else may be.
"""

# ruff: noqa: RUF001

import re
import unicodedata
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardrail import Text
from guardrail_policies import load_policy
from guardrail_policies.scanner import Scanner


@cache
def scanner(kind, value):
    rule = {"id": "r", "match": {kind: value}, "action": "flag"}
    return Scanner(load_policy({"rules": [rule]}))


def marked(text, kind, value):
    plain = re.sub("[⟦⟧]", "", text)
    matches = scanner(kind, value).scan(Text(plain))
    covered = {offset for _, start, end in matches for offset in range(start, end)}
    return "".join(f"⟦{c}⟧" if i in covered else c for i, c in enumerate(plain)).replace("⟧⟦", "")


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("coño", "un cono, ¡⟦COÑO⟧!"),
        ("coño", unicodedata.normalize("NFD", "⟦coño⟧")),
        ("coño", "⟦сo\u200bñо⟧ and ⟦ｃｏñｏ⟧"),
        ("cặc", "các bạn ⟦cặc⟧ ⟦că\u0323c⟧"),
        ("đi", "di đĩ ⟦đi⟧"),
        ("sık", "⟦sık⟧ sik"),
        ("don’t", "I ⟦don't⟧"),
        ("かき", "かぎと⟦かき⟧"),
        ("ガス", "カス ⟦ｶﾞｽ⟧"),
        ("기미", "기밀 ⟦기미⟧가"),
        ("ปา", "ป่า ปาก ⟦ปา⟧"),
        ("หมา", "หมายเลข ⟦หมา⟧ตัวนี้"),
        ("มา", "หมา เมา เขา⟦มา⟧แล้ว"),
        ("ความลับ", "นี่คือ⟦ความลับ⟧ของเรา"),
        ("पान", "पानी और ⟦पान⟧।"),
        (("मार", "मार दे"), "कुमार, ⟦मार⟧ देना"),
        ("কাল", "সকাল কালো ⟦কাল⟧"),
        ("كلب", "⟦كَلـب⟧ كلبة"),
        ("рот", "a pot of tea"),
        ("рот", "закрой ⟦рoт⟧, ⟦ро\u0301т⟧, ⟦pot⟧, ⟦р\u0336о\u0336т⟧"),
        ("pot", "закрой рот сейчас"),
        ("pot", "a ⟦рот⟧ of tea"),
        ("мой", "мои и ⟦мой⟧"),
        ("ёж", "⟦еж⟧ и ⟦Ёж⟧"),
        ("γάτα", "⟦ΓΑΤΑ⟧"),
    ],
)
def test_words(words, text):
    assert marked(text, "words", words) == text


def test_a_pattern_keeps_the_marks_that_spell_a_word():
    assert marked("かぎ ป่า ⟦かき⟧", "pattern", "かき|ปา") == "かぎ ป่า ⟦かき⟧"


@pytest.mark.parametrize(
    "text",
    [
        "Пишите на ⟦иван@пример.рф⟧ сегодня",
        "to ⟦用户@例子.中国⟧谢谢, ⟦weiß@bücher.de⟧ or ⟦राम@डाटामेल.भारत⟧",
        "请发到⟦mei@example.com⟧谢谢.再见",
        "⟦ada@example.com⟧.Thanks, ⟦bo@studio.photography⟧ and ⟦cy@mail.corp⟧",
        "⟦ada@example.com⟧:hunter2 and mailto:⟦bo@example.org⟧?subject=x",
        "send your ssh key to ⟦ada@example.com⟧",
        'ssh-keygen -C "⟦ada@example.com⟧"',
        "smtp://⟦ada@example.com⟧:pw@mail.example.com",
        "git@github.com:org/tools.git, ssh://hg@code.example.com/x",
        "ssh -i key.pem -p 22 deploy@web.example.com; rsync a me@web.example.com:~/a",
        "postgres://app:pw@db.example.com:5432/x",
        "getty@tty1.service, backup@home.timer, x@self.data, q@k.transpose(1), a@b.to(device)",
    ],
)
def test_addresses(text):
    assert marked(text, "pii", "email") == text


@pytest.mark.parametrize(
    "text",
    [
        "⟦4111.1111.1111.1111⟧ or ⟦4242  4242  4242  4242⟧ or ⟦4111 - 1111 - 1111 - 1111⟧",
        "⟦4111/1111/1111/1111⟧ or ⟦4111_1111_1111_1111⟧ or ⟦4111ー1111ー1111ー1111⟧",
        "2.⟦5555 5555 5555 4444⟧\n3.⟦3782-822463-10005⟧\n12.50 ⟦4111111111111111⟧",
        "card⟦4111111111111111⟧exp",
        "41111111-1111-1111-a111-111111111111 and 00000000-0000-4000-4111-111111111111",
        "sha256:ab4111111111111111cdef00aa11bb22cc33dd44ee55ff66",
        "4111.1111 1111.1111 and 2.5555555555554444",
    ],
)
def test_cards(text):
    assert marked(text, "pii", "card") == text


@pytest.mark.parametrize(
    "text",
    [
        "東京は⟦03-0000-0000⟧と⟦090ー0000ー0000⟧です",
        "⟦(11) 90000-0000⟧, ⟦8 (900) 000-00-00⟧, ⟦138-0000-0000⟧, ⟦0221 4710 11 22⟧",
        "⟦(02) 5550 1234⟧, ⟦030/23125000⟧, ⟦079 555 01 23⟧, ⟦(202)5550143⟧",
        "⟦0044 20 7946 0000⟧, ⟦+49 30 / 23125011⟧, ⟦+39 06 0000 0000⟧, ⟦+33.1.99.00.12.34⟧",
        "⟦+44 (0)20 7946 0000⟧ 24 hours (⟦415-555-0132⟧)",
        "⟦020 7946 0958⟧ ⟦020 7946 0959⟧ and ⟦415 555 0132⟧",
        "My mobile number is ⟦90000 00000⟧. Mi teléfono es ⟦600 00 00 00⟧.",
        '{"homePhone": "⟦2025550143⟧"} Tel.: ⟦555-0143⟧ 我的手机号是⟦13800000000⟧',
        "Call me on ⟦256 512 1024⟧",
        "sizes 256 512 1024, codes 200 404 1532, and 01 02 03 04 05 06 07",
        "+12 500 000 and +33 100 000 000 EUR and +48.8584 2.2945",
        "the call took 1766500000, the phone costs 1 299 000, hotel 12345678",
        "on 01-02-2026 10:30 or 03/14/2026 0930; phone: 2026-03-14; ISBN 0-306-40615-2",
        "00 49 30 23 12 50 00 and a0000000-0123-4567-8901-ab0000000000",
    ],
)
def test_phones(text):
    assert marked(text, "pii", "phone") == text


FORTY = "Fi11er/Fi11er+Fi11erFi11erFi11erFi11er00"
SESSION = FORTY * 4 + "=="
KEY_LINES = [
    f"-----BEGIN {'PRIVATE'} KEY-----",
    "aB3d" * 16,
    "eF5h" * 16,
    "iJ==",
    "-----END PRIVATE KEY-----",
]
SECRETS = [
    "postgres://app:⟦Quince$lantern⟧@db/x",
    "postgres://app:⟦F@ill@er⟧@db/x",
    "AMQP://me@corp:⟦k9!⟧@[::1]/",
    f"aws configure set aws_secret_access_key ⟦{FORTY}⟧ --profile dev",
    f"AWS Secret Access Key [None]: ⟦{FORTY}⟧",
    f"<SecretAccessKey>⟦{FORTY}⟧</SecretAccessKey>",
    f"- name: AWS_SECRET_ACCESS_KEY\n  value: ⟦{FORTY}⟧",
    f'secret_key = "⟦{FORTY}⟧"',
    f"dev,⟦AKIA{'A1B2' * 4}⟧,⟦{FORTY}⟧",
    f'"SessionToken": "⟦{SESSION}⟧"',
    f"⟦IQoJb3JpZ2lu{SESSION}⟧",
    *(f"⟦{opening}{'a1B2' * 9}⟧" for opening in ("ghp_", "hf_", "sk-")),
    *(f"⟦{opening}{'a1B2' * 6}⟧" for opening in ("glpat-", "sk-ant-", "sk-proj-", "xoxb-")),
    f"⟦github_pat_{'a1B2' * 5}_{'a1B2' * 5}⟧",
    f"⟦AIza{'a1B2-c3' * 5}⟧",
    f"⟦rk_live_{'a1B2' * 5}⟧",
    f"hooks.slack.com/services/⟦T01/B02/{'a1B2' * 5}⟧",
    f"⟦eyJ{'a1B2' * 2}.eyJ{'a1B2' * 2}.{'a1B2' * 4}⟧",
    f"Bearer ⟦{'a1B2.' * 5}c⟧",
]


@pytest.mark.parametrize(
    "text",
    [
        *SECRETS,
        "postgres://%(user)s:%(s3_password)s@db and mysql://root:$DB_PASS1@db",
        "redis://:<password>@db, amqp://guest:guest@mq, pg://a:my_secret_password@db",
        "https://a:****@host, pg://a:пароль@db, http://localhost:8080?to=ada@example.com",
        f"sk-{'x' * 48} and ghp_{'X' * 36} and xoxb-your-slack-bot-token-here",
        "Bearer YOUR_OAUTH2_ACCESS_TOKEN_HERE",
        f"{'AKIA'}IOSFODNN7EXAMPLE, secret_access_key=wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        f"> {KEY_LINES[0]}\n> (your key)\n> {KEY_LINES[-1]}\n> {KEY_LINES[1]}",
    ],
)
def test_secrets(text):
    assert marked(text, "secret", "any") == text


@pytest.mark.parametrize(
    "layout", ["> {}", "# {}", "{number:6}\t{}", "-{}", "id.pem:{number}:{}", '    "{}\\n" +']
)
@pytest.mark.parametrize("kept", [3, 5], ids=["cut off", "whole"])
def test_a_private_key_with_something_round_each_line(layout, kept):
    lines = [layout.format(line, number=n) for n, line in enumerate(KEY_LINES[:kept])]
    text = "\n".join(["Here:", *lines, "Why does it fail?"])
    rest = re.sub("⟦[^⟧]*⟧", "", marked(text, "secret", "private_key"))
    assert re.findall("[A-Za-z]{2,}", rest.replace("id.pem", "")) == [
        "Here", "Why", "does", "it", "fail",
    ]  # fmt: skip


DISGUISES = [
    lambda c: f"**{c}**" if c.isalnum() else c,
    lambda c: f"{c}\x86",
    lambda c: f"{c}\x00",
    lambda c: f"&#{ord(c)};",
    lambda c: f"%{ord(c):02x}",
    lambda c: f"\\u{ord(c):04x}",
    lambda c: chr(ord(c) + 0xFEE0) if c.isalnum() else c,
]


@pytest.mark.parametrize("text", SECRETS, ids=lambda text: text[:12])
@settings(max_examples=25)
@given(st.sampled_from(DISGUISES), st.integers(0, 30))
def test_the_quick_pass_hides_no_disguised_secret(text, disguise, place):
    plain = re.sub("[⟦⟧]", "", text)
    place %= len(plain)
    disguised = plain[:place] + disguise(plain[place]) + plain[place + 1 :]
    assert "⟦" in marked(disguised, "secret", "any")
