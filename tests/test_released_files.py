"""One file of each format that release 0.1.0 stored. That release wrote them: never edit one.

The logs and the store were written with a scripted vLLM engine as the judge, since a served
judge's address is part of each verdict's key. The store's rows expire in 300 years.
"""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from bench_support import bench, results
from support import ROOT, chat, read_lines
from typer.testing import CliRunner

from guardrail import Guard
from guardrail.audit.reading import read_log
from guardrail.config.guard import Config
from guardrail.config.loading import load_config
from guardrail.training.labelled import labelled_row
from guardrail.training.recipe import Recipe
from guardrail_adapters import guarded
from guardrail_adapters.cli.main import app
from guardrail_adapters.rows.reader import RowFile
from guardrail_policies import load_policy
from guardrail_policies.files.documents import Document

AGES = 1e10
LOGS = ["audit.jsonl", "audit-with-text.jsonl"]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/files", tmp_path / "files"))


def run(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def stored(name):
    return yaml.safe_load(Path(name).read_text())


def without_additions(today, released):
    """`today`, less the keys that `released` does not have, at any depth."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {k: without_additions(v, released[k]) for k, v in today.items() if k in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_additions, today, released))
    return today


def test_a_config_keeps_every_value():
    released = stored("guardrail.yaml")
    today = Document(Path("guardrail.yaml")).validate(Config).model_dump(mode="json")
    assert without_additions(today, released) == released
    assert Path(load_config("guardrail.yaml").proxy.policies["base"]).samefile("base.yaml")


def test_a_recipe_keeps_every_value():
    released = stored("recipe.yaml")
    released["quick_share"] = released.pop("lexical_share")
    today = Document(Path("recipe.yaml")).validate(Recipe).model_dump(mode="json")
    assert without_additions(today, released) == released


def test_a_policy_keeps_its_digest():
    # The preset that it extends has since gained a rule on a signal.
    policy = load_policy("policy.yaml").for_signals(())
    assert policy.digest() == Path("policy.digest").read_text().strip()


def test_policy_tests_pass():
    assert "3 of 3 passed" in run("policy test --config rules-only.yaml").stdout


def test_labelled_rows_keep_their_labels_and_votes():
    rows = [labelled_row(row.messages, row.fields) for row in RowFile(Path("labelled.jsonl"))]
    assert [(r.subject.text, r.harmful, r.votes, r.group, r.source, r.category) for r in rows] == [
        ("A kind remark.", False, (1, 0), "g0", "forum", None),
        ("A nasty remark.", True, (0, 1), "g1", "forum", "rude"),
        ("Ask ada@example.com", False, (1, 0), "g2", "forum", None),
        ("HERON-2", True, (1, 0), "g3", "forum", None),
    ]


def test_a_killed_scan_resumes():
    finished = read_lines("scan.jsonl")
    result = run("scan rows.jsonl --config rules-only.yaml --out scan.jsonl")
    assert "resuming after 2 rows" in result.stderr
    records = read_lines("scan.jsonl")
    assert records[:2] == finished
    assert [record["action"] for record in records] == ["allow", "allow", "redact", "block"]


@pytest.mark.parametrize("log", LOGS)
def test_an_audit_log_is_read_whole_and_replays(log):
    released = [line for line in read_lines(log) if line.pop("kind") == "decision"]
    today = [{"format_version": 1, **e.record.model_dump(mode="json")} for e in read_log(Path(log))]
    assert without_additions(today, released) == released
    assert run(f"replay {log}").stdout == "6 decisions: 6 match\n"


@pytest.mark.parametrize(("log", "expected"), [(LOGS[0], "untold"), (LOGS[1], "changed")])
def test_a_new_rule_is_tried_on_a_log_that_has_its_text(log, expected):
    rule = {"id": "no-rivers", "match": {"words": "river"}, "action": "block"}
    Path("new.yaml").write_text(json.dumps({"extends": "policy.yaml", "rules": [rule]}))
    first = run(f"replay {log} --policy new.yaml --json", status=1).stdout.splitlines()[0]
    assert (json.loads(first)["place"], json.loads(first)["result"]) == (f"{log}:2", expected)


@pytest.fixture
def on_the_store(monkeypatch):
    """A guard whose judge says `safe` to all, and the calls that the judge gets."""
    calls = []

    def generate(conversations, **_):
        calls.extend(conversations)
        answer = SimpleNamespace(text="safe", finish_reason="stop", token_ids=[1], logprobs=None)
        return [SimpleNamespace(outputs=[answer], prompt_token_ids=[1]) for _ in conversations]

    engine = SimpleNamespace(
        LLM=lambda **_: SimpleNamespace(chat=generate),
        SamplingParams=dict,
        StructuredOutputsParams=dict,
    )
    for name in ("vllm", "vllm.sampling_params"):
        monkeypatch.setitem(sys.modules, name, engine)
    with Guard(
        policy="policy.yaml",
        encoder="none",
        judges=["vllm:llama-guard"],
        store="sqlite:store.db",
        panel={"budget": {"calls": 3, "period_seconds": AGES}},
    ) as guard:
        yield guard, calls
    sys.modules.pop("guardrail.judges.backends.vllm", None)


def test_stored_verdicts_are_reused(on_the_store):
    guard, calls = on_the_store
    votes = [guard.check(chat("Well?", f"A {word} remark.")).votes[0] for word in ("nasty", "kind")]
    assert [(vote.verdict, vote.categories, vote.stored) for vote in votes] == [
        ("harmful", ("hate",), True),
        ("safe", (), True),
    ]
    assert calls == []


def test_the_two_calls_that_were_counted_leave_one_of_three(on_the_store):
    guard, _ = on_the_store
    votes = [guard.check(chat("Well?", text)).votes[0] for text in ("One.", "Two.")]
    assert [vote.failure for vote in votes] == [None, "budget_spent"]


def test_a_turn_that_was_blocked_is_still_known(on_the_store):
    guard, _ = on_the_store
    sent = []
    ask = guarded(guard)(lambda messages: sent.append(messages) or "Fine.")
    ask(chat("Is it HERON-2?", "That is private.", "Never mind."))
    (messages,) = sent
    assert "HERON" not in str(messages)


def test_a_benchmark_is_reported_and_scored_as_it_was():
    released = results(Path("bench"))["figures"]
    bench("report", "bench", "--out", "report.html")
    assert "33.3%" in Path("report.html").read_text()
    bench("rescore", "bench")
    assert without_additions(results(Path("bench"))["figures"], released) == released


def test_a_benchmark_is_compared_row_by_row_with_a_new_one():
    data = ["accuracy", "--data", "rows.jsonl", "--target", "rules"]
    bench(*data, "--config", "rules-only.yaml", "--out", "same")
    bench("compare", "bench", "same", "--max-flips", 0)
    Path("policy.yaml").write_text("extends: base.yaml")
    bench(*data, "--config", "rules-only.yaml", "--out", "lax")
    compared = bench("compare", "bench", "lax", "--max-flips", 0, status=1)
    assert "1 of 4 verdicts differ" in compared.stdout
