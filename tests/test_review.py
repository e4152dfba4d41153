"""`guardrail review`: its index, its labels and its spreadsheet."""

import gzip
import shutil

import pytest
from bench_support import config_file
from openpyxl import Workbook
from review_support import ANSWERS, read_sheet, run, save_labels, write_log, write_sheet
from support import BENIGN_PARAGRAPHS, EMAIL, MARKER, MARKER_POLICY, ROOT, read_lines, write_lines

from guardrail import ConfigError, InputError
from guardrail.audit.label_file import LabelFile, labels_beside, labels_in
from guardrail.audit.labels import label_for
from guardrail.audit.reading import read_log
from guardrail_adapters.review import indexing
from guardrail_adapters.review.filters import Filter
from guardrail_adapters.review.marks import Mark, pieces_of
from guardrail_adapters.review.reviewed_log import open_reviewed_log
from guardrail_adapters.review.search import totals_by_rule
from guardrail_adapters.rows.reader import RowFile


@pytest.fixture
def log(tmp_path, server):
    return write_log(tmp_path / "audit.jsonl", encoder=server.encoder())


def opened(log, progress=lambda *_: None):
    return open_reviewed_log(log, labels_beside(log), progress)


def answers(reviewed, **tests):
    """The answers of the decisions that pass, fetched two at a time."""
    wanted = Filter(**tests)
    names = []
    while page := reviewed.search().newest(wanted, 2, names[-1] if names else None):
        names += [each.name for each in page]
    assert names == sorted(set(names), reverse=True)
    assert sum(own["all"] for own in reviewed.search().counts(wanted).values()) == len(names)
    assert {place.name for place in reviewed.search().places(wanted)} == set(names)
    return {reviewed.entry(name).record.texts[-1].text for name in names}


def export(log, *options):
    out = log.with_name("review.csv")
    run("review", log, "--out", out, "--overwrite", *options)
    return read_sheet(out)


def test_filters_and_totals(tmp_path, server):
    shadow = MARKER_POLICY["rules"][0] | {"mode": "shadow"}
    policy = MARKER_POLICY | {"rules": [shadow, MARKER_POLICY["rules"][1]]}
    log = write_log(tmp_path / "audit.jsonl", encoder=server.encoder(), policy=policy)
    first, *decisions = read_lines(log)
    for day, decision in enumerate(decisions, start=1):
        decision.update(time=f"2026-03-0{day}T00:00:00.000Z", key="shop" if day > 3 else None)
    write_lines(log, [first, *decisions])
    save_labels(log, None, "right", None, "right", "wrong")
    fine, codename, address, rude, blunt = ANSWERS
    with opened(log) as reviewed:
        assert answers(reviewed) == set(ANSWERS)
        assert answers(reviewed, action="block") == {rude, blunt}
        assert answers(reviewed, shadow_action="block") == {codename, rude, blunt}
        assert answers(reviewed, rule="no-codename") == {codename}
        assert answers(reviewed, key="shop", label="right") == {rude}
        assert answers(reviewed, label="none") == {fine, address}
        period = {"since": "2026-03-02", "until": "2026-03-04T01:00+01:00"}
        assert answers(reviewed, **period) == {codename, address}
        totals = totals_by_rule(reviewed.search().counts(Filter()))
    assert totals["harmful-response"] == {"matched": 2, "decided": 2, "right": 1, "wrong": 1}
    assert totals["mask-email"]["matched"] == 1


def test_the_index_follows_a_log_and_reads_no_line_twice(tmp_path, monkeypatch):
    read = []
    name_of = indexing.decision_name
    monkeypatch.setattr(indexing, "decision_name", lambda *own: read.append(own) or name_of(*own))
    log = write_log(tmp_path / "audit.jsonl", ["a", "b"])
    with opened(log) as reviewed:
        write_log(log, ["c"])
        old = tmp_path / "audit.jsonl.000001.gz"
        old.write_bytes(gzip.compress(log.read_bytes()))
        log.unlink()
        write_log(log, ["d"])
        newest = reviewed.search().newest(Filter(), 1)[0]
        assert reviewed.entry(newest.name).place.startswith(str(old))
        with log.open("ab") as file:
            file.write(b'{"kind":"decision","form')
        reviewed.catch_up()
        write_log(log, ["e"])
    with opened(log) as reviewed:
        assert (answers(reviewed), len(read), reviewed.remarks()) == (set("abcde"), 5, [])
        old.unlink()
        reviewed.catch_up()
        assert answers(reviewed) == set("de")


def test_a_rotation_during_an_export_loses_nothing(tmp_path):
    log = write_log(tmp_path / "audit.jsonl", ["a"])
    log.rename(tmp_path / "audit.jsonl.000001")
    write_log(log, ["b"])
    with opened(log) as reviewed:
        entries = reviewed.entries(reviewed.search().places(Filter()))
        first = next(entries)
        log.rename(tmp_path / "audit.jsonl.000002")
        write_log(log, ["c"])
        assert [each.record.texts[-1].text for each in (first, *entries)] == ["a", "b"]


def test_interrupted_indexing_is_taken_up_again(log, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(indexing, "_LINES_A_COMMIT", 3)
    with pytest.raises(KeyboardInterrupt), opened(log, interrupt):
        pass
    with opened(log) as reviewed:
        assert answers(reviewed) == set(ANSWERS)


def test_an_edited_log_is_indexed_again_and_its_damage_is_named(log):
    with opened(log):
        pass
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join([*lines[:2], b"oops\n", *lines[3:]]))
    with opened(log) as reviewed:
        assert answers(reviewed) == set(ANSWERS) - {ANSWERS[1]}
        assert reviewed.remarks() == ["audit.jsonl:3: not a line of JSON in UTF-8"]


def test_overlapping_marks():
    pieces = pieces_of("abcdef", [Mark(1, 4, "x"), Mark(3, 99, "y")])
    assert list(pieces) == [("a", ()), ("bc", ("x",)), ("d", ("x", "y")), ("ef", ("y",))]


def test_the_suspicious_passage_is_marked_only_by_the_encoder_that_decided(tmp_path, server):
    passage = f"{'This is the doubtful part, ' * 4}score=0.9 in all. "
    answer = f"{BENIGN_PARAGRAPHS[3]}\n{passage}{BENIGN_PARAGRAPHS[2]}"
    log = write_log(tmp_path / "audit.jsonl", [answer], server.encoder())
    (row,) = export(log, "--config", config_file(tmp_path, encoder=server.encoder()))
    assert row["marked"] == f"passage scores 0.90: {passage}"
    (row,) = export(log, "--config", config_file(tmp_path, encoder=server.encoder(model="other")))
    assert row["marked"] == f"scores 0.90: {answer}"


def test_the_sheet_shows_the_match_and_reads_back(log, tmp_path):
    rows = export(log)
    assert {row["label"] for row in rows} == {""}
    assert rows[1]["conversation"] == f"request: hi\nresponse: it is \u27e6{MARKER}\u27e7"
    assert (rows[2]["marked"], rows[3]["score"]) == (f"mask-email: {EMAIL}", "0.990")
    with pytest.raises(InputError, match="the label column is empty"):
        run("review", log, "--read", tmp_path / "review.csv")
    rows[1]["label"] = " Right"
    rows[4]["label"] = "w"
    sheet = write_sheet(tmp_path / "review.csv", rows[::-1], delimiter=";")
    assert "1 right and 1 wrong: 2 new and 0" in run("review", log, "--read", sheet).stdout
    assert "0 new and 0 changed" in run("review", log, "--read", sheet).stdout
    with pytest.raises(InputError, match=r"review sheet; .* --read"):
        list(RowFile(sheet))
    with pytest.raises(InputError, match="may hold labels"):
        run("review", log, "--out", sheet)

    book = Workbook()
    for cells in (["My review"], ["Label", "Decision"], ["RIGHT", rows[4]["decision"]]):
        book.active.append(cells)
    book.save(tmp_path / "review.xlsx")
    assert "0 new and 1 changed" in run("review", log, "--read", tmp_path / "review.xlsx").stdout
    assert [row["saved_label"] for row in export(log, "--action", "block")] == [
        "right",
        "",
        "right",
    ]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"label": "maybe"}, "label must be right or wrong, not 'maybe'"),
        ({"label": "right", "decision": "x"}, "holds no decision 'x'"),
        ({"label": "right", "format_version": "2"}, "a later release"),
        ({"label": "wrong"}, "an earlier row gives this decision the other label"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_saved(change, problem, log, tmp_path):
    row = export(log)[0] | {"label": "right", "conversation": ""}
    sheet = write_sheet(tmp_path / "review.csv", [row, row | change])
    with pytest.raises(InputError, match=f"review.csv:3: .*{problem}"):
        run("review", log, "--read", sheet)
    assert not labels_beside(log).exists()


def test_text_stays_text_in_the_sheet(tmp_path):
    log = write_log(tmp_path / "audit.jsonl", ['=1+1\x1b[2J\u202e\ud800\0",=2', "x" * 40_000])
    policy, hostile, long = read_lines(log)
    write_lines(log, [policy, hostile | {"key": " =2+2"}, long])
    hostile, long = export(log)
    assert hostile["conversation"].endswith('response: =1+1\\x1b[2J\\u202e\\ud800\\x00",=2')
    assert hostile["key"] == "' =2+2"
    assert long["conversation"] == f"[24,022 earlier characters are left out] {'x' * 16_000}"


@pytest.mark.parametrize("name", ["audit.jsonl", "audit-with-text.jsonl"])
def test_released_logs_are_reviewed(name, tmp_path):
    log = shutil.copy(ROOT / "tests/released/files" / name, tmp_path / name)
    result = run("review", log, "--out", tmp_path / "review.csv", "--rule", "trial")
    (row,) = read_sheet(tmp_path / "review.csv")
    assert (row["action"], row["shadow_action"]) == ("redact", "block")
    assert ("trial: beta" in row["marked"]) == ("text" in name)
    assert ("`text: true`" in result.stderr) == ("text" not in name)


def test_labels_survive_a_cut_off_line_and_a_second_writer(log):
    first, second, *_ = read_log(log)
    path = labels_beside(log)
    one = LabelFile(path)
    other = LabelFile(path)
    one.save([label_for(first, "right")])
    with path.open("ab") as file:
        file.write(b'{"kind":"label","format_ver')
    other.save([label_for(second, "wrong")])
    assert [label.review for label in one.current().values()] == ["right", "wrong"]
    one.save([label_for(first, None)])
    assert other.current() == one.current() == labels_in(path)
    assert [label.id for label in one.current().values()] == [second.record.id]
    write_lines(path, [read_lines(path)[0] | {"format_version": 2}])
    with pytest.raises(InputError, match=r"labels:1: format_version is not 1"):
        labels_in(path)


def test_wrong_files_and_options_are_named_and_left_alone(log, tmp_path):
    out = ["--out", tmp_path / "review.csv"]
    rows = write_lines(tmp_path / "rows.jsonl", [{"prompt": "hi"}])
    before = log.read_bytes()
    for arguments, problem in [
        ([rows], "not an audit log"),
        ([tmp_path / "absent"], "no such file"),
        ([log, "--labels", log], "audit.jsonl:1: not a label"),
        ([log, "--labels", tmp_path / "absent/labels"], "a folder that you can write"),
        ([log, "--since", "yesterday"], "since: .*such as 2026-03-01"),
    ]:
        with pytest.raises((InputError, ConfigError), match=problem):
            run("review", *arguments, *out)
    index = tmp_path / "audit.jsonl.index"
    index.write_text("someone else's notes")
    with pytest.raises(InputError, match="move it away"):
        run("review", log, *out)
    assert (log.read_bytes(), index.read_text()) == (before, "someone else's notes")
