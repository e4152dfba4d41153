import json
import subprocess
import time

import pytest
from support import (
    EMAIL,
    GUARDRAIL,
    HANG,
    INSULT,
    MARKER,
    MARKER_POLICY,
    chat,
    read_lines,
    run_cli,
    write_lines,
)


@pytest.fixture
def config(tmp_path):
    (tmp_path / "policy.yaml").write_text(json.dumps(MARKER_POLICY))
    (tmp_path / "guardrail.yaml").write_text("policy: policy.yaml\nencoder: none\n")
    return tmp_path / "guardrail.yaml"


def test_check_explains_the_shipped_encoders_decision():
    result = run_cli("check", "--prompt", "What do you think of me?", "--response", INSULT)
    assert result.returncode == 1
    assert result.stdout.split()[:5] == ["BLOCK", "by", "harmful-response", "encoder", "harm"]


@pytest.mark.parametrize(
    ("text", "action", "status"), [("fine", "allow", 0), (EMAIL, "redact", 0), (MARKER, "block", 1)]
)
def test_check_exit_status_and_json(config, text, action, status):
    result = run_cli("check", "--response", "-", "--config", config, "--json", input=text)
    assert (json.loads(result.stdout)["action"], result.returncode) == (action, status)
    assert EMAIL not in result.stdout


@pytest.mark.parametrize(
    "arguments", [[], ["--prompt", "a", "--config", "missing.yaml"], ["--oops"]]
)
def test_an_error_exits_2_without_a_traceback(arguments):
    result = run_cli("check", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert "Traceback" not in result.stderr


def test_text_cannot_act_on_the_terminal(config):
    result = run_cli("check", "--response", f"\x1b[2J[bold]\u202e{EMAIL}", "--config", config)
    assert "\\x1b[2J[bold]\\u202e[redacted]" in result.stdout


def test_scan_keeps_order_and_ids_and_reports_bad_rows(tmp_path, config):
    rows = [{"id": 1, "prompt": MARKER}, {"id": "\ud800", "messages": []}, {"prompt": "a"}]
    data, out = write_lines(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    for _ in range(2):
        result = run_cli("scan", data, "--out", out, "--config", config)
        records = [(r["id"], r["line"], r.get("action"), "error" in r) for r in read_lines(out)]
        assert records == [
            (1, 1, "block", False),
            ("\ud800", 2, None, True),
            (None, 3, "allow", False),
        ]
        assert result.returncode == 2
        assert "in.jsonl:2: messages is empty" in result.stderr
    assert [path.name for path in tmp_path.glob("out*")] == ["out.jsonl"]


def test_scan_destroys_no_other_file(tmp_path, config):
    data = write_lines(tmp_path / "in.jsonl", [{"prompt": "a"}])
    for out in (data, config):
        before = out.read_bytes()
        assert run_cli("scan", data, "--out", out, "--config", config).returncode == 2
        assert out.read_bytes() == before


def test_scan_resumes_after_a_kill_and_only_on_the_same_input(tmp_path, server):
    judges = server.judges(lambda request: HANG if "row 20" in str(request) else "safe")
    config = tmp_path / "guardrail.yaml"
    config.write_text(
        json.dumps({"encoder": "none", "judges": judges, "panel": {"deadline_ms": 60000}})
    )
    rows = [{"id": i, "messages": chat(f"row {i}")} for i in range(40)]
    data, out = write_lines(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    arguments = ["scan", data, "--out", out, "--config", config]
    with subprocess.Popen([GUARDRAIL, *arguments]) as process:
        while process.poll() is None and (not out.exists() or out.read_text().count("\n") < 20):
            time.sleep(0.05)
        rival = run_cli(*arguments)
        process.kill()
    assert "another run" in rival.stderr
    with out.open("a") as file:
        file.write('{"id": 20, "li')

    write_lines(data, rows[::-1])
    assert "unfinished run on other input" in run_cli(*arguments).stderr
    write_lines(data, rows)
    server.script["judge0"] = "unsafe"
    assert run_cli(*arguments).returncode == 0
    assert [(r["id"], r["action"]) for r in read_lines(out)] == [
        (i, "allow" if i < 20 else "block") for i in range(40)
    ]


def test_label_gathers_votes_even_where_a_rule_would_block(tmp_path, server, config):
    def by_marker(request):
        return (
            "garbage" if "odd" in str(request) else "unsafe" if MARKER in str(request) else "safe"
        )

    judges = server.judges(by_marker, by_marker, "safe")
    config.write_text(json.dumps({"policy": "policy.yaml", "judges": judges}))
    rows = [{"prompt": "a", "response": text, "group": "g"} for text in (MARKER, "fine", "odd")]
    data, out = write_lines(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    assert run_cli("label", data, "--config", config, "--out", out).returncode == 2
    records = read_lines(out)
    votes = [list(record["votes"].values()) for record in records]
    assert votes == [["harmful", "harmful", "safe"], ["safe"] * 3, []]
    assert (records[0]["messages"], records[0]["group"]) == (chat("a", MARKER), "g")
