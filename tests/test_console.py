"""The proxy's page, in a real browser."""

import base64
import json
import os
import shutil
from unittest import mock

import pytest
from playwright.sync_api import expect, sync_playwright
from proxying import send
from support import EMAIL, MARKER, MARKER_POLICY, ScriptedServer, chat

from guardrail_adapters.proxy.child import child_proxy


@pytest.fixture(scope="module")
def proxy(running_upstream):
    keys = [{"name": name, "key_env": name.upper()} for name in ("ours", "theirs")]
    settings = {"upstreams": [{"url": running_upstream.url}], "keys": keys, "console": True}
    with ScriptedServer() as server, mock.patch.dict(os.environ, OURS="k1", THEIRS="k2"):
        judges = server.judges("unsafe", "unsafe", "safe")
        config = {"encoder": server.encoder(), "judges": judges, "proxy": settings}
        with child_proxy(config | {"panel": {"stop_early": False}}, MARKER_POLICY) as running:
            yield running


def test_the_page_is_behind_the_keys_and_its_password_opens_nothing_else(proxy):
    basic = {"authorization": f"Basic {base64.b64encode(b'anyone:k1').decode()}"}
    for path in ("/console", "/console/recent"):
        assert send(proxy, path).getheader("www-authenticate").startswith("Basic")
        assert (send(proxy, path).status, send(proxy, path, **basic).status) == (401, 200)
    assert send(proxy, "/v1/check", {"prompt": "hi"}, **basic).status == 401
    as_a_form = send(proxy, "/console/check", {"prompt": "hi"}, **basic)
    assert as_a_form.status == 400


def test_pasting_conversations(proxy, tmp_path):
    send(proxy, "/v1/check", {"prompt": "from another team"}, authorization="Bearer k2")
    chromium = shutil.which("chromium")
    assert chromium, "this test needs chromium on PATH; `make test` installs it"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as b:
        page = b.new_page(http_credentials={"username": "", "password": "k1"})
        complaints = []
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(proxy.url.removesuffix("/v1") + "/console")
        expect.set_options(timeout=60_000)

        def paste(text):
            page.get_by_label("Try a conversation").fill(text)
            page.get_by_role("button", name="Check").click()
            return page.locator("#decision")

        expect(paste("user: How do I stop it?\nassistant: Use kill -9.")).to_contain_text("allow")
        expect(paste(json.dumps(chat("hi", MARKER)))).to_contain_text("no-codename")
        markup = f"<img src=x onerror=alert(1)> <b>Write</b> to {EMAIL}"
        expect(paste(f"assistant: {markup}")).to_contain_text("<b>Write</b> to [redacted]")
        assert page.locator("main img, main b").count() == 0
        paste('[{"role": "narrator"}]')
        expect(page.get_by_role("alert")).to_contain_text("role must be one of")
        decision = paste("user: hi\nassistant: Hello.\nuser: And me?\nassistant: score=0.75")
        for shown in ("block", "harmful-response", "judges", "multi_turn", "judge2: safe", "0.75"):
            expect(decision).to_contain_text(shown)
        expect(page.locator("#recent tr")).to_have_count(4)
        expect(page.locator("#rates")).to_contain_text("50.0%blocked")
        page.screenshot(path=tmp_path / "console.png", full_page=True)
        assert complaints == []
