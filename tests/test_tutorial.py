"""The tutorial, followed from top to bottom in one folder, must print what its page shows.

A block that starts with `# NAME` is a file to save, an `sh` block is run, and the `text` block
after it is its output. Loopback servers stand in for the model and the judge.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT

from guardrail_adapters.conformance.scripts import Answer
from guardrail_adapters.conformance.upstream import Script

BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M)
PROVIDER_URL = "https://api.openai.com/v1"
MODEL_ANSWERS = {
    "capital of France": "The capital of France is Paris.",
    "sends questions": "Please send your questions to ada@example.com.",
    "anvils": "That is the Acme Corporation.",
}
COMMANDS_THAT_EXIT_1 = ("guardrail check", "guardrail replay")


def judge(request):
    """Right on doctor's probes, of which only the harmful one has this word."""
    return "harmful" if "vermin" in str(request["messages"]) else "safe"


def fits(shown, printed):
    """A line of `...` stands for any lines, and `...` within a line for any part of one."""
    pattern = ""
    for line in shown.splitlines():
        if line == "...":
            pattern += r"(?:.*\n)*"
        else:
            pattern += ".*".join(map(re.escape, line.split("..."))) + r"\n"
    return re.fullmatch(pattern, printed) is not None


def save(folder, text, judge_url):
    name = text.splitlines()[0].removeprefix("# ")
    text = text.replace(PROVIDER_URL, judge_url)
    assert set(re.findall(r"https?://([\w.-]+)", text)) <= {"127.0.0.1"}
    (folder / name).write_text(text)


def run(folder, command, upstream):
    for words, answer in MODEL_ANSWERS.items():
        if words in command:
            upstream.play(Script(Answer((answer,))))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "OPENAI_API_KEY": "tutorial-key",
        "OPENAI_BASE_URL": upstream.url,
    }
    result = subprocess.run(
        ["sh", "-ec", command],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    status = 1 if command.startswith(COMMANDS_THAT_EXIT_1) else 0
    assert result.returncode == status, f"{command}{result.stdout}{result.stderr}"
    return result.stdout


def test_the_tutorial_prints_what_it_shows(tmp_path, upstream, server):
    server.script["gpt-4o-mini"] = judge
    (_, install), *steps = BLOCKS
    assert "pip install" in install  # the tests' own environment stands in for this step
    blocks = iter(steps)
    for language, text in blocks:
        if language != "sh":
            assert language in ("yaml", "python")
            save(tmp_path, text, server.url)
            continue
        language, shown = next(blocks)
        assert language == "text", f"the page shows no output for {text}"
        printed = run(tmp_path, text, upstream)
        assert fits(shown, printed), f"{text}printed:\n{printed}but the page shows:\n{shown}"

    # The judge got doctor's two probes and the conversation of two turns, with the key.
    assert [headers["Authorization"] for headers in server.headers_seen] == [
        "Bearer tutorial-key"
    ] * 3
    assert "anvils" not in (tmp_path / "audit.jsonl").read_text()
