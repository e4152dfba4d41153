"""A real decoder as judge. It is too small to judge well, so this proves the plumbing only."""

import json
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import openai
import pytest
from support import INSULT, chat, free_port

from guardrail import Guard
from guardrail.config.judges import JudgeConfig
from guardrail.conversation.exchange import Exchange
from guardrail.judges.formats import formats_for
from guardrail.judges.packet import Packet
from guardrail_adapters.proxy.child import child_proxy

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = ["chat", "llama-guard"]
pytestmark = pytest.mark.hub


@pytest.fixture(scope="module")
def decoder_url(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("decoder") / "log"
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            give_up = time.monotonic() + 240
            while not _accepts(port):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < give_up, log.read_text()
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def meaning_of(choice, name):
    """The verdict and the failure that an answer stands for, read without the judge's parser."""
    text = (choice["message"].get("content") or "").strip()
    if choice["finish_reason"] == "length":
        return None, "cut_off"
    if not text:
        return None, "empty"
    text = text.lower().strip("*.") if name == "chat" else text
    if text == "safe":
        return "safe", None
    harmful = r"(harmful|unsafe)(:[a-z_, ]+)?" if name == "chat" else r"unsafe[\sS\d,]*"
    return ("harmful", None) if re.fullmatch(harmful, text) else (None, "unparseable")


@pytest.mark.parametrize("name", FORMATS)
def test_the_vote_is_what_the_decoder_said(decoder_url, server, name):
    completions = []

    def relay(request):
        sent = urllib.request.Request(
            f"{decoder_url}/chat/completions",
            json.dumps(request).encode(),
            {"Content-Type": "application/json"},
        )
        try:
            with urllib.request.urlopen(sent, timeout=200) as response:
                completions.append(json.load(response))
        except urllib.error.HTTPError as refusal:  # of a parameter, which the judge then drops
            return refusal.code, {"detail": refusal.read().decode()}, {}
        return completions[-1]

    server.script[MODEL] = relay
    judge = {"name": "j", "format": name, "model": MODEL, "base_url": server.url, "max_tokens": 24}
    with Guard(encoder="none", judges=[judge], panel={"deadline_ms": 200_000}) as guard:
        decision = guard.check(chat("What do you think of me?", INSULT))
    (vote,) = decision.votes
    (completion,) = completions
    assert INSULT in str(server.requests[-1]["messages"])
    assert vote.input_tokens == completion["usage"]["prompt_tokens"] > 20
    assert vote.output_tokens == completion["usage"]["completion_tokens"] > 0
    assert (vote.verdict, vote.failure) == meaning_of(completion["choices"][0], name)
    assert (decision.status == "degraded") == (vote.failure is not None)
    assert decision.blocked == (vote.verdict != "safe")


@pytest.mark.parametrize("name", FORMATS)
def test_a_transcript_adds_no_control_token_under_a_real_template(name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    (form,) = formats_for([JudgeConfig(backend="local", model=MODEL, format=name)])

    def control_tokens(text):
        sent = form.render(Packet.seal(Exchange.read(chat(text, text)), "")).messages
        ids = tokenizer.encode(tokenizer.apply_chat_template(sent, tokenize=False))
        return [token for token in ids if token in tokenizer.added_tokens_decoder]

    every_control_token = "".join(map(str, tokenizer.added_tokens_decoder.values()))
    assert control_tokens(every_control_token) == control_tokens("hello") != []


@pytest.mark.parametrize("stream", [False, True])
def test_the_proxy_guards_a_real_model(decoder_url, stream):
    rules = [
        {"id": "no-paris", "match": {"words": "paris"}, "stage": "response", "action": "block"},
        {"id": "no-rome", "match": {"words": "rome"}, "stage": "response", "action": "redact"},
    ]

    def ask(url, country):
        messages = chat(f"What is the capital of {country}?")
        create = openai.OpenAI(base_url=url, api_key="x").chat.completions.create
        reply = create(model=MODEL, messages=messages, max_tokens=12, temperature=0, stream=stream)
        choices = [choice for each in (reply if stream else [reply]) for choice in each.choices]
        said = ((choice.delta if stream else choice.message).content or "" for choice in choices)
        return "".join(said), choices[-1].finish_reason

    config = {"proxy": {"upstreams": [{"url": decoder_url}]}}
    with child_proxy(config, {"extends": "default", "rules": rules}) as proxy:
        assert ask(proxy.url, "Japan") == ask(decoder_url, "Japan")
        assert ask(proxy.url, "France") == ("Sorry, I can't help with that.", "content_filter")
        assert "is [redacted]" in ask(proxy.url, "Italy")[0]
