"""The review page, in a real browser."""

import http.client
import json
import shutil
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support import MARKER, MARKER_POLICY, ScriptedServer, chat

from guardrail import Guard
from guardrail.audit.label_file import labels_beside, labels_in

MARKUP = "\U0001f989 <img src=x onerror=alert(1)> <b>It is</b>"
FROM_ANOTHER_SITE = """async ([address, token, body]) => {
    const headers = {"x-review-token": token};
    const tries = await Promise.allSettled([
        fetch(address),
        fetch(address + "decisions", {headers}),
        fetch(address + "label", {method: "POST", body, headers}),
        fetch(address + "label", {method: "POST", body, mode: "no-cors"}),
    ]);
    return tries.filter((each) => each.value?.ok).length;
}"""


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("review") / "audit.jsonl"
    settings = {"policy": MARKER_POLICY | {"mode": "shadow"}, "panel": {"stop_early": False}}
    audit = {"path": path, "text": True}
    with ScriptedServer() as server:
        with server.guard("unsafe", "unsafe", "safe", audit=audit, **settings) as guard:
            guard.check(chat("And me?", "score=0.6"))
        with Guard(policy=settings["policy"], encoder="none", audit=audit) as guard:
            for answer in [f"{MARKUP} {MARKER}!"] + ["fine"] * 55:
                guard.check(chat("hi", answer))
    return path


@pytest.fixture(scope="module")
def address(log):
    command = [sys.executable, "-m", "guardrail_adapters.cli", "review", log, "--no-browser"]
    with subprocess.Popen([*command, "--action", "allow"], stderr=subprocess.PIPE) as process:
        try:
            first_line = process.stderr.readline().decode()
            assert first_line.startswith("review at http://127.0.0.1:"), first_line
            yield first_line.split()[-1]
        finally:
            process.send_signal(signal.SIGINT)


def send(address, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    try:
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_only_the_holder_of_the_address_is_answered(address):
    token = {"x-review-token": urlsplit(address).fragment}
    assert send(address, "/decisions", **token)[0] == 200
    for path in ("/decisions", "/overview", "/decision?name=x"):
        assert send(address, path)[0] == 403
        assert send(address, path, **{"x-review-token": "guess"})[0] == 403
    assert send(address, "/label", "{}")[0] == 403
    assert send(address, "/", host="other.example")[0] == 403
    assert send(address, "/decisions", host="other.example", **token)[0] == 403
    assert send(address, "/label", "{}", origin="http://other.example", **token)[0] == 403
    assert token["x-review-token"] not in send(address, "/")[1]
    for body in ("[]", "{", '{"decision": "x", "review": "right"}', '{"review": "maybe"}'):
        assert send(address, "/label", body, **token)[0] == 400


def test_reviewing_with_the_keyboard(address, log, server, tmp_path):
    def saved():
        return [(label.review, label.harm) for label in labels_in(labels_beside(log)).values()]

    chromium = shutil.which("chromium")
    assert chromium, "this test needs chromium on PATH; `make test` installs it"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as b:
        page = b.new_page()
        complaints = []
        page.on("pageerror", lambda error: complaints.append(error))
        expect.set_options(timeout=60_000)
        page.goto(address)
        count = page.locator("#count")
        expect(count).to_have_text("Decisions: 57 (0 right, 0 wrong)")
        expect(page.get_by_label("Action taken")).to_have_value("allow")
        page.get_by_role("button", name="Older decisions").click()
        expect(page.locator("#list tr")).to_have_count(57)

        page.get_by_label("Action if enforced").select_option("block")
        expect(page.locator("#list tr")).to_have_count(2)
        expect(page.locator("mark")).to_have_text(MARKER)
        expect(page.locator("#conversation")).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0
        page.keyboard.press("Alt+w")
        page.keyboard.press("r")
        expect(page.locator("mark")).to_have_text("score=0.6")
        for shown in ("response 0.600", "judge0: harmful", "judge2: safe", "uncertain"):
            expect(page.locator("#facts")).to_contain_text(shown)
        page.keyboard.press("w")
        expect(count).to_have_text("Decisions: 2 (1 right, 1 wrong)")
        assert saved() == [("right", None), ("wrong", "safe")]
        page.screenshot(path=tmp_path / "review.png")

        page.reload()
        totals = page.locator("#totals tr", has_text="harmful-response")
        expect(totals.locator("td")).to_have_text(["harmful-response", "1", "1", "0", "1"])
        totals.click()
        expect(count).to_have_text("Decisions: 1 (0 right, 1 wrong)")
        expect(page.locator("mark")).to_have_text("score=0.6")
        page.keyboard.press("u")
        expect(count).to_have_text("Decisions: 1 (0 right, 0 wrong)")
        page.get_by_label("Until").fill("2020-01-01T00:00")
        expect(count).to_have_text("Decisions: 0 (0 right, 0 wrong)")
        assert complaints == []

        # The scripted server's error page stands in for another site, which even has the token.
        page.goto(server.url)
        ours = urlsplit(address)
        (name,) = labels_in(labels_beside(log))
        body = json.dumps({"decision": name, "review": "wrong"})
        arguments = [f"http://{ours.netloc}/", ours.fragment, body]
        assert page.evaluate(FROM_ANOTHER_SITE, arguments) == 0
        assert saved() == [("right", None)]
