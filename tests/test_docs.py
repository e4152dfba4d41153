"""The manual's examples run, its settings validate and its links lead somewhere."""

import re
import runpy
import shlex

import pytest
import typer
from support import ROOT, chat, write_lines
from typer.testing import CliRunner

from guardrail import Guard
from guardrail.config.loading import load_config
from guardrail.training.recipe import Recipe
from guardrail_adapters.cli.main import add_plugins, app
from guardrail_policies import load_policy
from guardrail_policies.files.documents import Document

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(opening):
    # The tutorial's blocks depend on each other, so test_tutorial.py runs them in order.
    pages = [page for page in PAGES if page.name != "tutorial.md"]
    found = (
        (page, re.findall(rf"```{opening}\n(.*?)```", page.read_text(), re.S)) for page in pages
    )
    return [pytest.param(text, id=page.name) for page, texts in found for text in texts]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, upstream, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    (tmp_path / "example.py").write_text(code)
    assert "Guard" in runpy.run_path(str(tmp_path / "example.py"))


@pytest.mark.parametrize("text", blocks("yaml\n# guardrail.yaml"))
def test_config_examples_are_valid(text, tmp_path):
    (tmp_path / "guardrail.yaml").write_text(text)
    (tmp_path / "policy.yaml").write_text("extends: default")
    assert load_config(tmp_path / "guardrail.yaml").version == 1


@pytest.mark.parametrize("text", blocks("yaml\n# policy.yaml"))
def test_policy_examples_are_valid(text, tmp_path):
    (tmp_path / "policy.yaml").write_text(text)
    assert load_policy(tmp_path / "policy.yaml").rules


def commands():
    scripts = (block.values[0].replace("\\\n", "") for block in blocks("sh"))
    lines = [line for script in scripts for line in script.splitlines()]
    words = (shlex.split(line.partition(" > ")[0], comments=True) for line in lines)
    return [pytest.param(w[1:], id=" ".join(w[1:3])) for w in words if w[:1] == ["guardrail"]]


def first_example(name):
    manual = (ROOT / "docs/policies.md").read_text()
    return re.search(rf"```yaml\n# {name}\n(.*?)```", manual, re.S)[1]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The files that the manual's commands name."""
    add_plugins()
    folder = tmp_path_factory.mktemp("manual")
    for name in ("policy.yaml", "policy.tests.yaml"):
        (folder / name).write_text(first_example(name))
    for name in ("conversation.json", "log.jsonl", "log.jsonl.gz"):
        write_lines(folder / name, [{"messages": chat("hi", "Hello.")}])
    with Guard(policy="strict", audit=folder / "audit.jsonl") as guard:
        guard.check(chat("What is the capital of France?", "The capital of France is Paris."))
    return folder


@pytest.mark.parametrize("words", commands())
def test_commands_run(words, workspace, monkeypatch):
    """Those that serve, or need data, judges or a cluster, are only parsed here."""
    monkeypatch.chdir(workspace)
    if words[0] in ("check", "scan", "policy", "replay", "doctor") and "--engine" not in words:
        result = CliRunner().invoke(app, words)
        assert result.exit_code == 0, result.output or result.exception
        return
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    assert command.make_context("guardrail", words).args == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda path: path.name)
def test_recipes_are_valid(path):
    assert Document(path).validate(Recipe).sources


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if target.exists() else None
            if titles is None or (
                anchor and anchor not in [t.lower().replace(" ", "-") for t in titles]
            ):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_quick_start_shows_each_kind_of_decision(capsys):
    runpy.run_path(ROOT / "examples/quick_start.py")
    actions = re.findall(r"^decision +(\w+)", capsys.readouterr().out, re.M)
    assert actions == ["ALLOW", "BLOCK", "ALLOW", "REDACT", "BLOCK"]
