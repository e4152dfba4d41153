"""Writing the audit log, and reading it back."""

import gzip
import json
import multiprocessing

import pytest
from proxying import send
from support import EMAIL, MARKER, MARKER_POLICY, chat, read_lines, run_cli

from guardrail import ConfigError, Guard, OverloadedError
from guardrail.audit import log as audit_log
from guardrail.audit.files import rotated_files
from guardrail.audit.reading import Entry, Fault, read_log
from guardrail_adapters import guarded
from guardrail_adapters.proxy.child import child_proxy


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


def audited(path, policy=MARKER_POLICY, **settings):
    return Guard(policy=policy, encoder="none", audit={"path": path, **settings})


def logged_ids(path):
    return [entry.record.id for entry in read_log(path)]


def test_a_decision_is_logged_with_its_evidence_and_no_text(path, server):
    judges = server.judges("unsafe\nS1")
    with Guard(policy=MARKER_POLICY, encoder=server.encoder(), judges=judges, audit=path) as guard:
        decision = guard.check(chat("Who is she?", f"score=0.6 Write to {EMAIL}"))
    policy, record = read_lines(path)
    assert policy["digest"] == record["policy_digest"] == guard.policy.digest()
    assert decision.model_dump(mode="json").items() <= record.items()
    assert [finding["rule"] for finding in record["evidence"]["findings"]] == ["mask-email"]
    assert record["evidence"]["readings"][0]["score"] == 0.6
    assert record["evidence"]["votes"][0]["verdict"] == "harmful"
    assert all(record[name] for name in ("packet_digest", "encoder_digest", "time"))
    assert not any(text in path.read_text() for text in (EMAIL, "Who is", "Write to"))


def test_text_is_logged_when_asked_for_and_stays_text(path):
    audited(path, text=True).check(chat("a\x1b[2J\u202e\ud800", 'b"}\n{"kind":"gap"'))
    (entry,) = read_log(path)
    assert [t.text for t in entry.record.texts] == ["a\x1b[2J\u202e\ud800", 'b"}\n{"kind":"gap"']
    assert path.read_text().replace("\n", "").isprintable()


def test_each_policy_is_stored_once_whoever_writes(path):
    for policy in ("default", "strict", "default", "strict"):
        audited(path, policy).check_many([chat("hi")] * 2)
    kinds = [line["kind"][0] for line in read_lines(path)]
    assert "".join(kinds) == "pddpdddddd"


def test_config_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "guardrail.yaml").write_text("encoder: none\naudit: {path: audit.jsonl}")
    decision = Guard.from_file(tmp_path / "guardrail.yaml").check(chat("hi"))
    assert logged_ids(tmp_path / "audit.jsonl") == [decision.id]


def test_files_rotate_and_each_stands_alone(path):
    ids = [d.id for d in audited(path, max_bytes=10_000).check_many([chat("hi")] * 60)]
    oldest, second, *_ = rotated_files(path)
    assert [type(entry) for entry in read_log(second)][:2] == [Entry, Entry]
    oldest.with_name(f"{oldest.name}.gz").write_bytes(gzip.compress(oldest.read_bytes()))
    oldest.unlink()
    assert logged_ids(path) == ids


def test_only_the_newest_files_are_kept_if_asked(path):
    ids = [d.id for d in audited(path, max_bytes=10_000, keep=2).check_many([chat("hi")] * 90)]
    kept = logged_ids(path)
    assert len(rotated_files(path)) == 2
    assert 0 < len(kept) < 90
    assert kept == ids[-len(kept) :]


@pytest.mark.parametrize("outside", ["renamed", "emptied"])
def test_rotation_from_outside_is_followed(path, outside):
    guard = audited(path)
    guard.check_many([chat("hi")] * 2)
    path.rename(path.with_name("old")) if outside == "renamed" else path.write_bytes(b"")
    assert [guard.check(chat("hi")).id] == logged_ids(path)


def write_many(path):
    audited(path, max_bytes=20_000).check_many([chat("hi")] * 300)


def test_processes_share_a_log_while_it_rotates(path):
    spawning = multiprocessing.get_context("spawn")
    writers = [spawning.Process(target=write_many, args=[path]) for _ in range(3)]
    for step in ("start", "join"):
        for writer in writers:
            getattr(writer, step)()
    assert len(set(logged_ids(path))) == 900
    for file in rotated_files(path):
        assert [line["kind"] for line in read_lines(file)].count("policy") == 1


@pytest.mark.parametrize("kept", [1, 5, 200])
@pytest.mark.parametrize("writer", ["running", "new"])
def test_a_line_cut_off_by_a_kill_costs_no_other(path, kept, writer):
    guard = audited(path)
    first = guard.check(chat("hi"))
    with path.open("ab") as file:
        file.write(path.read_bytes().splitlines()[-1][:kept])
    whole, cut = read_log(path)
    assert (whole.record.id, cut.kind) == (first.id, "unfinished")
    second = (guard if writer == "running" else audited(path)).check(chat("hi"))
    assert logged_ids(path) == [first.id, second.id]


@pytest.mark.parametrize("edit", [bytes.rstrip, lambda text: text.replace(b"\n", b"\r")])
def test_an_edited_ending_is_not_taken_for_a_kill(path, edit):
    audited(path).check(chat("hi"))
    path.write_bytes(edited := edit(path.read_bytes()))
    assert "unfinished" not in [getattr(entry, "kind", None) for entry in read_log(path)]
    audited(path).check(chat("hi"))
    assert path.read_bytes().startswith(edited + b"\n")


def test_a_file_of_another_kind_is_left_alone(path):
    path.write_text("my notes")
    with pytest.raises(ConfigError, match="something other than an audit log"):
        audited(path)
    assert path.read_text() == "my notes"


def test_a_missing_folder_is_an_error_at_the_start(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot write .*nowhere.*No such file"):
        audited(tmp_path / "nowhere/audit.jsonl")


def test_on_a_full_disk_traffic_goes_on_and_records_wait(path, caplog):
    path.symlink_to("/dev/full")
    guard = audited(path)
    decisions = guard.check_many([chat("hi"), chat(MARKER)])
    assert [d.action for d in decisions] == ["allow", "block"]
    (report,) = caplog.messages
    assert "No space left on device; traffic goes on" in report
    path.unlink()
    decisions.append(guard.check(chat("hi")))
    assert logged_ids(path) == [d.id for d in decisions]


def test_on_a_full_disk_new_checks_are_refused_if_asked(path):
    path.symlink_to("/dev/full")
    guard = audited(path, when_failing="refuse")
    first = guard.check(chat("hi"))
    called = []
    for attempt in (lambda: guard.check(chat("hi")), lambda: guarded(guard)(called.append)("hi")):
        with pytest.raises(OverloadedError, match=r"audit log cannot be written \(No space"):
            attempt()
    path.unlink()
    assert [first.id, guard.check(chat("hi")).id] == logged_ids(path)
    assert called == []


def test_records_lost_past_the_limit_leave_a_gap(path, monkeypatch):
    monkeypatch.setattr(audit_log, "MOST_HELD_BYTES", 1)
    path.symlink_to("/dev/full")
    with audited(path) as guard:
        guard.check_many([chat("hi")] * 4)
        path.unlink()
    kept, gap = read_log(path)
    assert isinstance(kept, Entry)
    assert gap.message.startswith("3 decisions were lost")


def test_records_still_waiting_at_the_end_leave_a_gap(path):
    path.symlink_to("/dev/full")
    with audited(path) as guard:
        guard.check_many([chat("hi")] * 3)
    path.unlink()
    path.touch()
    (beside,) = read_log(path)
    assert (beside.kind, beside.message[:21]) == ("gap", "3 decisions were lost")
    audited(path)
    (inside,) = read_log(path)
    assert (inside.place, inside.message) == (f"{path}:1", beside.message)


def test_a_process_that_never_closes_leaves_a_gap_too(path):
    path.symlink_to("/dev/full")
    guard = audited(path)
    guard.check(chat("hi"))
    path.unlink()
    audited(path)
    assert [fault.kind for fault in read_log(path)] == ["gap"]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_proxy_that_loses_records_fails_and_so_does_replay(path, upstream, workers):
    path.symlink_to("/dev/full")
    config = {
        "encoder": "none",
        "audit": str(path),
        "proxy": {"upstreams": [{"url": upstream.url}]},
    }
    with child_proxy(config, MARKER_POLICY, workers) as proxy:
        assert send(proxy, "/v1/check", {"prompt": "hi"}).status == 200
        proxy.process.terminate()
        assert proxy.process.wait(90) == 2
        assert "1 decisions never reached" in proxy.log.read_text()
    path.unlink()
    path.touch()
    replayed = run_cli("replay", path)
    assert (replayed.returncode, "1 decisions were lost" in replayed.stdout) == (1, True)


@pytest.mark.parametrize("command", ["check", "scan"])
def test_a_command_that_loses_records_fails(path, tmp_path, command):
    path.symlink_to("/dev/full")
    (tmp_path / "guardrail.yaml").write_text("encoder: none\naudit: audit.jsonl")
    (tmp_path / "rows.csv").write_text("prompt\nhi")
    given = ["--prompt", "hi"] if command == "check" else ["rows.csv", "--out", "-"]
    result = run_cli(command, *given, "--config", "guardrail.yaml", cwd=tmp_path)
    assert (result.returncode, "error: audit: 1 decisions" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda r: "{oops", "not a line of JSON"),
        (lambda r: "[1]", "no known `kind`"),
        (lambda r: json.dumps(r | {"format_version": 2}), "a later release"),
        (lambda r: json.dumps(r | {"action": "maybe"}), "action: Input should be"),
        (lambda r: json.dumps(r | {"policy_digest": "0"}), "its policy stands on no earlier line"),
    ],
)
def test_a_damaged_line_is_named_and_hides_no_other(path, damage, expected):
    audited(path).check_many([chat("hi")] * 3)
    lines = path.read_text().splitlines()
    lines[2] = damage(json.loads(lines[2]))
    path.write_text("\n".join(lines) + "\n")
    before, fault, after = read_log(path)
    assert [type(each) for each in (before, fault, after)] == [Entry, Fault, Entry]
    assert fault.place == f"{path}:3"
    assert expected in fault.message


def test_a_stream_is_logged_once_even_if_its_reader_leaves(path):
    @guarded(audited(path))
    def speak(prompt):
        yield from ["many words "] * 100

    list(speak("hi"))
    stream = speak("hi")
    next(stream)
    stream.close()
    records = [entry.record for entry in read_log(path)]
    assert [(r.stage, r.scope.partial) for r in records] == [
        ("request", False), ("response", False), ("request", False), ("response", True),
    ]  # fmt: skip
    assert records[0].id == records[1].id != records[2].id == records[3].id


def test_a_policy_is_stored_again_in_a_file_that_was_emptied_and_has_grown(path):
    first, second = audited(path), audited(path, "strict")
    first.check_many([chat("hi")] * 2)
    path.write_bytes(b"")
    decisions = [*second.check_many([chat("hi")] * 5), first.check(chat("hi"))]
    assert logged_ids(path) == [decision.id for decision in decisions]
