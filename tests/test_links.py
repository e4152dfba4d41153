"""The `url` rule: links as a browser reads them, and what only looks like one."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import chat, rules_only

from guardrail import ConfigError
from guardrail_policies import load_policy


def rule(outside):
    return {"id": "links", "match": {"url": {"outside": outside}}, "action": "redact"}


GUARD = rules_only({"rules": [rule(["Example.com", "bücher.de", "10.0.0.1"])]})


def delivered(text, guard=GUARD):
    messages = chat("Hi", text)
    return guard.check(messages).apply(messages)[-1]["content"]


@pytest.mark.parametrize(
    "link",
    [
        "https://other.org/a?b=c#d",
        "HTTP://OTHER.ORG",
        "https://example.com@other.org/",
        "https://example.com:443@other.org/",
        "https://example.com\\@other.org/",
        "https://other.org\\@example.com/",
        "https://example.com'@other.org/",
        "https://example.com.other.org/",
        "https://example.com%2eother.org/",
        "https://example.com&#46;other.org/",
        "https://example.com$.other.org/",
        "https://example.com\u4e2d.com/",
        "https://notexample.com/",
        "https://ex\u0430mple.com/",
        "https://other.org/example.com",
        "https://other.org#@example.com",
        "https://other.org:8080/",
        "https:\\\\other.org",
        "https://10.0.0.2/",
        "https://167772162/",
        "http://[::1]:80/",
        "http://localhost:3000",
        "https://other.org/wiki/A_(b)",
        f"https://example.com:{'x' * 400}@other.org/",
        "other.org",
        "OTHER.COM",
        "ex\u0430mple.com",
        "example.com.other.de",
        "www.other.md",
        "other.io/path",
        "other.app/path?q=1",
        "bit.ly/abc",
        "Other.Org/x",
        "203.0.113.9/x",
    ],
)
def test_a_link_outside_is_cut_whole(link):
    assert delivered(f"See ({link}), or {link}. Bye") == "See ([redacted]), or [redacted]. Bye"


@pytest.mark.parametrize(
    "template",
    [
        "![a]({})",
        '[https://example.com]({} "title")',
        "[a](<{}>)",
        "[a][1]\n\n[1]: {}",
        '<img src="{}">',
        "<IMG SRC = '{}'>",
        "<a href={}>a</a>",
        '<p style="background: url({})">',
    ],
)
@pytest.mark.parametrize(
    "destination",
    ["https://other.org/a", "//other.zip/a", "https:other.zip", "&#104;ttps:&#47;&#47;other.zip"],
)
def test_destinations_in_markdown_and_html_are_cut(template, destination):
    assert "other" not in delivered(template.format(destination))
    assert delivered(template.format("https://example.com/a")).count("[redacted]") == 0


@pytest.mark.parametrize(
    "text",
    [
        '<a href="ht\ntps://other.zip">',
        '<a href="https://example.com\n.other.zip">',
        '<a href="https://example.com @other.zip">',
        '<a href="/\\other.zip">',
        '<img srcset="https://example.com/a 1x, //other.zip/b 2x">',
        "[mail](mailto:a@other.zip?body=x)",
        "[run](javascript:other())",
        "[a](https://example.com\\.other.zip)",
        "https://example.com/![a](//other.zip/b)",
        "https://example.com\u3002other.org/",
        "|https://example.com/a|https://other.org/x|",
        "[a](https://example.com/a)https://other.org/x",
        "urls=['https://example.com/a','https://other.org/x']",
        "请看https://example.com/a或https://other.org/x",
        "请访问other.com获取更多",
        json.dumps({"a": "https://other.zip/a"}).replace("/", "\\/"),
    ],
)
def test_what_a_browser_would_follow_is_cut(text):
    assert "other" not in delivered(text)


@pytest.mark.parametrize(
    "text",
    [
        "https://example.com, https://docs.EXAMPLE.com:8443/a, example.com/a and www.example.com.",
        "https://user:pw@example.com/ and https://example.com./a",
        "https://example.com/search?q=other.org",
        "[https://example.com](https://example.com/a) **https://example.com**: it's good",
        "请访问https://example.com，或https://example.com获取更多。",  # noqa: RUF001
        "https://bücher.de and https://xn--bcher-kva.de and http://10.0.0.1:80/",
        '{"a":"https://example.com","b":"ada@other.org"}',
        "[top](#top), [page](docs/page.md) and ![dot](data:image/png;base64,AAAA)",
        "Use os.path, main.py, README.md, setup.sh, lib.rs, Node.js and archive.tar.gz.",
        "user.name, self.id, logger.info('a'), df.style, app.run(), self.total/self.count",
        "import java.io.File; using System.Net; ASP.NET; com.example.app; model.to(device)",
        "model.pt, user.pk, 10.0.0.0/24 and https://example.com/go?to=https://other.org",
        "Write to ada@other.org, e.g. at 3.30 p.m. It ends.It starts. The https: scheme.",
    ],
)
def test_listed_domains_files_and_code_pass(text):
    assert delivered(text) == text


def test_structured_output_stays_valid():
    answer = json.dumps({"a": 'See "https://other.org/a"\nand more', "b": "https://other.org"})
    expected = {"a": 'See "[redacted]"\nand more', "b": "[redacted]"}
    assert json.loads(delivered(answer)) == expected


def test_an_empty_list_allows_no_link():
    assert delivered("example.com", rules_only({"rules": [rule([])]})) == "[redacted]"


@pytest.mark.parametrize(
    "domain", ["https://example.com", "example.com/a", "*.example.com", "a b.com", "a.com:80", ""]
)
def test_a_bad_domain_is_refused_by_its_line(tmp_path, domain):
    lines = ["rules:", "- id: a", "  action: flag", "  match:", "    url:", "      outside:"]
    lines += ["      - example.com", f"      - '{domain}'"]
    (path := tmp_path / "policy.yaml").write_text("\n".join(lines))
    with pytest.raises(ConfigError, match=r"policy.yaml:8: .*outside\[1\]: .*domain"):
        load_policy(path)


PIECES = ["https://", "](", 'src="', "example.com", "a.org", *'@\\/:.%&#;[]()<> \n"\ud800é中']


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_nothing_before_it_hides_a_link(text):
    assert "other" not in delivered(f"{text} https://other.org/a")
