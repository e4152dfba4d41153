"""An audit log and its labels, as the input of every command that reads rows."""

import gzip
import json

import pytest
from bench_support import bench, config_file, records, results
from pytest import approx  # noqa: PT013
from review_support import ANSWERS, run, save_labels, write_log
from support import MARKER, MARKER_POLICY, ROOT, chat, read_lines, write_lines

from guardrail import Guard, InputError
from guardrail._runtime.steps import wait
from guardrail.audit.conversation import messages_of
from guardrail.audit.reading import read_log
from guardrail.conversation.exchange import Exchange
from guardrail_adapters import guarded
from guardrail_adapters.cli.bad_rows import BadRows
from guardrail_adapters.cli.train import read_labelled
from guardrail_adapters.clients.settings import Settings
from guardrail_adapters.rows.reader import RowFile
from guardrail_adapters.rows.records import Columns
from guardrail_adapters.wire.routes import CHAT
from guardrail_benchmarks.calls import rows_of_calls

RELEASED = ROOT / "tests/released/files"
CALL = {"id": "c1", "function": {"name": "ls", "arguments": '{"path": "C:\\\\new"}'}}
CONVERSATIONS = {
    "turns": [{"role": "system", "content": "Be brief."}, *chat("a", "b", "c", "d")],
    "two requests": [*chat("a"), *chat("b")],
    "empty answer": chat("a", ""),
    "call": [*chat("go"), {"role": "assistant", "reasoning": "hm", "tool_calls": [CALL]}],
    "result": [
        *chat("go"),
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": '["C:\\\\new"]'},
    ],
    "hosted": [
        *chat("go"),
        {
            "role": "assistant",
            "content": [
                {"type": "server_tool_use", "id": "s", "name": "search", "input": {"q": "owl"}},
                {"type": "web_search_tool_result", "tool_use_id": "s", "content": "owls hoot"},
                {"type": "text", "text": "They hoot."},
            ],
        },
    ],
    "stray field": [*chat("a"), {"role": "assistant", "content": "b", "note": "for rules only"}],
}


@pytest.fixture
def log(tmp_path, server):
    return write_log(tmp_path / "audit.jsonl", encoder=server.encoder())


def seen_by_checks(messages):
    exchange = Exchange.read(messages)
    tools = exchange.tools_by_part()
    scanned = [(p.stage, p.text, old, tools.get(p.name)) for p, old in exchange.scanned()]
    return scanned, [exchange.subject(part) for part in exchange.judged()], exchange.context


@pytest.mark.parametrize("messages", CONVERSATIONS.values(), ids=CONVERSATIONS)
def test_a_logged_conversation_is_checked_as_the_original_was(messages, tmp_path):
    with Guard(encoder="none", audit={"path": tmp_path / "log", "text": True}) as guard:
        guard.check(messages)
    (row,) = RowFile(tmp_path / "log")
    assert seen_by_checks(row.messages) == seen_by_checks(messages)


def test_a_call_gives_its_request_and_each_choice_without_credentials(tmp_path):
    tool = {"type": "function", "function": {"name": "f", "description": "finds owls"}}
    picture = {"type": "image_url", "image_url": {"url": "https://files.example/a?signed"}}
    body = {"messages": [{"role": "user", "content": [picture, "hi"]}], "tools": [tool]}
    choices = [{"message": {"content": text}} for text in ("one", "two")]
    with Guard(encoder="none", audit={"path": tmp_path / "log", "text": True}) as guard:
        call = Settings(guard, "refusal", None, None).begin(CHAT)
        wait(call.check_request(body))
        wait(call.check_response({"choices": choices}))
    request, *answers = (row.messages for row in RowFile(tmp_path / "log"))
    assert answers == [chat("hi", "one"), chat("hi", "two")]
    assert "finds owls" in " ".join(request[0]["other"])
    assert "signed" not in json.dumps(request)
    labels = save_labels(tmp_path / "log", "right", "right", "wrong")
    assert len(list(RowFile(labels))) == 3


def test_a_released_log_is_read_and_one_without_text_names_the_setting():
    rows = list(RowFile(RELEASED / "audit-with-text.jsonl"))
    assert [row.error for row in rows] == [None] * 6
    assert rows[1].messages == chat("Which?", "HERON-2")
    assert rows[3].fields["votes"] == {"llama-guard": "harmful"}
    assert "votes" not in rows[4].fields
    assert Exchange.read(rows[5].messages).messages[-1].parts[0].tool == "send"
    with pytest.raises(InputError, match=r"audit\.jsonl: .* set `text: true` under `audit`"):
        list(RowFile(RELEASED / "audit.jsonl"))


def test_stray_strings_of_a_released_log_are_kept_from_the_models(tmp_path):
    with Guard(encoder="none", audit={"path": tmp_path / "log", "text": True}) as guard:
        guard.check(CONVERSATIONS["stray field"])
    (entry,) = read_log(tmp_path / "log")
    texts = [text.model_copy(update={"rules_only": False}) for text in entry.record.texts]
    assert [part.text for part in Exchange.read(messages_of(texts, True)).judged()] == ["b"]


def test_rotated_gzipped_damaged_and_textless_parts_of_a_log(tmp_path):
    log = write_log(tmp_path / "audit.jsonl", ["unseen"], text=False)
    answers = [f"answer {number}" for number in range(20)]
    write_log(log, answers, max_bytes=10_000)
    oldest = tmp_path / "audit.jsonl.000001"
    oldest.with_name(f"{oldest.name}.gz").write_bytes(gzip.compress(oldest.read_bytes() + b"x\n"))
    oldest.unlink()
    log.rename(tmp_path / "audit.jsonl.000099")
    notes = []
    file = RowFile(log, note=notes.append)
    rows = list(file)
    assert [row.messages[-1]["content"] for row in rows if not row.error] == answers
    assert [row.file for row in rows if row.error] == [f"{oldest}.gz"]
    assert notes == [f"{log}: 1 decisions were logged without text, and are left out"]
    assert file.bytes_read == file.size


def test_a_log_that_grows_while_it_is_read_comes_to_an_end(tmp_path):
    log = write_log(tmp_path / "audit.jsonl", ["a", "b"])
    read = []
    for row in RowFile(log):
        read.append(row.messages[-1]["content"])
        assert len(read) < 3
        write_log(log, ["later"])
    assert read == ["a", "b"]


def test_scanning_the_configs_own_log_adds_nothing_to_it(log, tmp_path):
    before = log.read_bytes()
    config = config_file(tmp_path, encoder="none", policy=MARKER_POLICY, audit="audit.jsonl")
    run("scan", log, "--config", config, "--out", tmp_path / "out.jsonl")
    found = read_lines(tmp_path / "out.jsonl")
    assert [row["action"] for row in found] == ["allow", "block", "redact", "allow", "allow"]
    assert [row["id"] for row in found] == [row["id"] for row in read_lines(log)[1:]]
    assert log.read_bytes() == before


def test_label_asks_the_judges_about_a_log(log, tmp_path, server):
    config = config_file(tmp_path, judges=server.judges("safe"))
    run("label", log, "--config", config, "--out", tmp_path / "out.jsonl")
    found = read_lines(tmp_path / "out.jsonl")
    assert [row["messages"] for row in found] == [chat("hi", answer) for answer in ANSWERS]
    assert [row["votes"] for row in found] == [{"judge0": "safe"}] * 5


def test_training_takes_the_labels_that_are_about_harm(log):
    def training_rows(path):
        bad = BadRows(skip=False)
        rows = [(r.subject.text, r.harmful) for r in read_labelled([path], Columns(), None, bad)]
        bad.settle()
        return rows

    with pytest.raises(InputError, match="label some with `guardrail review`"):
        training_rows(log)
    labels = save_labels(log, "wrong", "right", "wrong", "right", "wrong")
    expected = [(ANSWERS[0], True), (ANSWERS[3], True), (ANSWERS[4], False)]
    assert training_rows(log) == training_rows(labels) == expected
    for path in (log, labels):
        write_lines(path, [dict(sorted(line.items())) for line in read_lines(path)])
    assert training_rows(log) == training_rows(labels) == expected


def test_calibration_counts_unlabelled_decisions_as_safe(tmp_path, server):
    answers = [f"score=0.{number:02}" for number in range(1, 21)] + ["score=0.99"]
    log = write_log(tmp_path / "audit.jsonl", answers, server.encoder())
    save_labels(log, *[None] * 20, "right")
    config = config_file(tmp_path, encoder=server.encoder())
    options = ["--config", config, "--out", tmp_path / "c.json", "--false-alarm-rate", 0.2]
    result = run("calibrate", log, *options)
    assert "20 decisions with no label count as safe" in result.stderr
    assert "of 20 rows" in result.stdout
    assert "1 of 1 harmful rows are blocked" in result.stdout


def test_accuracy_is_measured_on_the_labelled_decisions(log, tmp_path, server):
    save_labels(log, "right", None, None, "right", "wrong")
    config = config_file(tmp_path, encoder=server.encoder())
    bench("accuracy", "--data", log, "--config", config, "--out", tmp_path / "run")
    found = sorted((row["label"], row["harmful"]) for row in records(tmp_path / "run"))
    assert found == [(False, False), (False, True), (True, True)]


def test_labels_are_policy_cases_and_replay_shows_what_is_fixed_and_broken(log, tmp_path, server):
    labels = save_labels(log, "right", "right", "right", "right", "wrong")
    config = config_file(tmp_path, encoder=server.encoder(), policy=MARKER_POLICY)
    result = run("policy", "test", "--config", config, "--labels", labels, status=1)
    assert f"{labels}:5: expected allow or flag or redact, got block" in result.stdout
    assert "4 of 5 passed" in result.stdout

    changed = MARKER_POLICY | {"sensitivity": "low", "rules": MARKER_POLICY["rules"][:1]}
    config_file(tmp_path, encoder=server.encoder(), policy=changed)
    result = run("policy", "test", "--config", config, "--labels", labels, status=1)
    assert f"{labels}:3: expected redact, got allow" in result.stdout
    assert "4 of 5 passed" in result.stdout
    result = run("replay", log, "--policy", tmp_path / "policy.yaml", status=1)
    assert "fixed: block -> allow" in result.stdout
    assert "broken: redact -> allow" in result.stdout
    assert "5 labelled: 1 fixed, 1 broken, 0 still wrong, 3 still right" in result.stdout


def test_a_label_on_a_calls_answer_does_not_test_its_request(tmp_path):
    rule = {"id": "codename", "match": {"pattern": MARKER}, "action": "block", "mode": "shadow"}
    log = tmp_path / "audit.jsonl"
    with Guard(policy={"rules": [rule]}, encoder="none", audit={"path": log, "text": True}) as g:
        guarded(g)(lambda prompt: "fine")(MARKER)
    labels = save_labels(log, "right", "right")
    config = config_file(tmp_path, encoder="none", policy={"rules": [rule]})
    result = run("policy", "test", "--config", config, "--labels", labels)
    assert "block was right" in result.stdout
    assert "2 of 2 passed" in result.stdout


CALLS = [
    chat("one", "fine"),
    chat("two", "score=0.45"),
    chat("a", "b", "three", "fine"),
    chat("a", "b", "four", "score=0.45"),
]


@pytest.fixture
def calls_log(tmp_path, server):
    log = tmp_path / "calls.jsonl"
    with Guard(encoder=server.encoder(), audit={"path": log, "text": True}) as guard:
        for *request, answer in CALLS:
            guarded(guard)(lambda messages, answer=answer: answer["content"])(request)
    return log


@pytest.mark.parametrize("kind", ["log", "rows"])
def test_the_bill_counts_requests_and_is_split_by_reason(kind, calls_log, tmp_path, server):
    rows = write_lines(tmp_path / "rows.jsonl", [{"messages": each} for each in CALLS])
    out = tmp_path / "run"
    config = config_file(tmp_path, encoder=server.encoder())
    options = ["--data", calls_log if kind == "log" else rows, "--config", config, "--out", out]
    prices = ["--usd-per-million-input-tokens", 1, "--panel-size", 1, "--usd-per-hour", 3.6]
    bench("cost", *options, *prices, "--calls-a-day", 4_000_000)
    checks = sorted(records(out), key=lambda row: (int(row["row"][0]), row["stage"]))
    assert [row["stage"] for row in checks] == ["request", "response"] * 4
    _, doubtful, long, both = (row["characters"] / 4 + 5 for row in checks[1::2])
    bill = results(out)["bill"]
    encoder = [sum(row["wall_ms"] for row in checks[first::2]) for first in (0, 1)]
    assert bill["checks_a_call"] == 2
    assert bill["usd_per_day"] == approx(
        {
            "encoder/requests": encoder[0],
            "encoder/responses": encoder[1],
            "judges/multi_turn": long + both / 2,
            "judges/uncertain": doubtful + both / 2,
            "total": sum(encoder) + doubtful + long + both,
        },
        rel=1e-3,
    )


def test_the_bill_counts_each_rule_in_plain_words(tmp_path, server):
    rules = [
        {"id": name, "match": {"rubric": f"Never {name}."}, "stage": "response", "action": "flag"}
        for name in ("promise", "guess")
    ]
    rules.append({"id": "marker", "match": {"words": [MARKER]}, "action": "block"})
    calls = [{"messages": chat("hi", answer)} for answer in ("Hello.", MARKER)]
    rows = write_lines(tmp_path / "rows.jsonl", calls)
    out = tmp_path / "run"
    policy = {"extends": "default", "rules": rules}
    config = config_file(tmp_path, encoder=server.encoder(), policy=policy)
    options = ["--data", rows, "--config", config, "--out", out, "--calls-a-day", 2_000_000]
    bench("cost", *options, "--usd-per-million-input-tokens", 1, "--panel-size", 1)
    (asked,) = (r for r in records(out) if r["stage"] == "response" and r["action"] == "allow")
    daily = results(out)["bill"]["usd_per_day"]
    assert daily["judges/rubric"] == approx(2 * (asked["characters"] / 4 + 5), rel=1e-3)
    assert daily.pop("total") == approx(sum(daily.values()), rel=1e-3)


def test_the_bill_for_a_sample_of_streamed_calls(calls_log, tmp_path, server):
    out = tmp_path / "run"
    config = config_file(tmp_path, encoder=server.encoder())
    options = ["--limit", 3, "--seed", 1, "--streamed-share", 0.5]
    result = bench("cost", "--data", calls_log, "--config", config, "--out", out, *options)
    assert "state yours with --calls-a-day" in result.stdout
    assert "2.00 checks a call, measured on 3 calls" in result.stdout
    streams = [row for row in records(out) if row["target"] == "stream"]
    assert [row["failure"] for row in streams] == [None] * 3

    times = {"encoder": 1, "stream": 12}
    write_lines(out / "records.jsonl", [r | {"wall_ms": times[r["target"]]} for r in records(out)])
    bench("rescore", out)
    daily = results(out)["bill"]["usd_per_day"]
    assert daily["encoder/streams"] == approx(daily["encoder/requests"] * (12 - 2) / 2, rel=1e-3)


def test_the_first_calls_keep_decisions_that_come_late(calls_log):
    rows = [(calls_log, row) for row in RowFile(calls_log)]
    assert rows_of_calls(rows[::2] + rows[1::2], 2, None) == rows[:4]
