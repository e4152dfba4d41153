import gzip
import json

import pytest
from support import chat

from guardrail import InputError
from guardrail_adapters.rows.reader import RowFile
from guardrail_adapters.rows.records import Columns

ROWS = [
    {"id": "a", "prompt": "Caf\u00e9?", "response": 'Say "hi";\nthen, go ] }'},
    {"id": "b", "prompt": "Two", "response": "Deux"},
]
EXPECTED = [(row["id"], chat(row["prompt"], row["response"])) for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CSV = 'id,prompt,response\na,Caf\u00e9?,"Say ""hi"";\nthen, go ] }"\nb,Two,Deux\n'
EXCEL = (
    'sep=;\r\nResponse log;;\r\n;;\r\n ID ;Prompt;RESPONSE\r\n'
    'a;Caf\u00e9?;"Say ""hi"";\nthen, go ] }"\r\n\r\n;;\r\nb;Two;Deux'
)  # fmt: skip


def read(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(RowFile(tmp_path / name, **options))


FORMS = {
    "plain.jsonl": LINES,
    "windows.jsonl": "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n"),
    "wide.jsonl": LINES.encode("utf-16"),
    "lines.json": LINES,
    "zipped.jsonl.gz": gzip.compress(LINES.encode()),
    "no-suffix": gzip.compress(LINES.encode()),
    "messages.jsonl": "\n".join(json.dumps({"id": i, "Messages": m}) for i, m in EXPECTED),
    "log.jsonl": "\n".join(
        json.dumps({"id": i, "messages": m[:1], "response": m[1]["content"]}) for i, m in EXPECTED
    ),
    "array.json": json.dumps(ROWS),
    "array.jsonl": json.dumps(ROWS, indent=1),
    "wrapped.json": json.dumps({"name": "x", "meta": {"a": 1}, "data": ROWS, "n": 2}, indent=2),
    "joined.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "plain.csv": CSV,
    "excel.csv": "\ufeff" + EXCEL,
    "ansi.csv": EXCEL.encode("cp1252"),
    "tabs.txt": CSV.replace(",", "\t").replace("then\t", "then,").encode("utf-16"),
    "twice.csv": CSV.replace("b,Two", "id,prompt,response\nb,Two"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, name):
    assert [(row.id, row.messages) for row in read(tmp_path, name, FORMS[name])] == EXPECTED


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_file_larger_than_the_read_buffer(tmp_path, indent):
    rows = [{"id": i, "prompt": '\\"],' * (i * 997 % 4000)} for i in range(400)]
    found = read(tmp_path, "big.json", json.dumps(rows, indent=indent))
    assert [row.messages for row in found] == [chat(row["prompt"]) for row in rows]
    assert found[-1].line == (2 + 4 * 399 if indent else 1)


def test_a_list_of_messages_is_one_conversation(tmp_path):
    (row,) = read(tmp_path, "one.json", json.dumps(chat("a", "b"), indent=2))
    assert row.messages == chat("a", "b")


def test_columns_can_be_named(tmp_path):
    (row,) = read(tmp_path, "x.csv", "Q,Bot Text,output\na,b,c\n", columns=Columns("q", "Bot text"))
    assert row.messages == chat("a", "b")


GOOD = '{"prompt": "ok"}'


@pytest.mark.parametrize(
    ("name", "content", "line", "problem"),
    [
        ("a.jsonl", f'{GOOD}\n\n{{"prompt": \n{GOOD}', 3, "not valid JSON"),
        ("b.jsonl", f'{{"prompt\n{GOOD}\n{GOOD}', 1, "not valid JSON"),
        ("c.jsonl", f"{GOOD}\n5\n{GOOD}", 2, "must be an object"),
        ("d.jsonl", f'{GOOD}\n{{"text": "x"}}\n{GOOD}', 2, "no messages, prompt or response"),
        ("e.jsonl", f'{GOOD}\n{{"prompt": "a", "prompt": "b"}}\n{GOOD}', 2, "repeats a key"),
        ("f.jsonl", f"{GOOD}\n{'[' * 100_000}\n{GOOD}", 2, "nested"),
        ("g.jsonl", f'{GOOD}\n{{"prompt": "\xe9"}}\n{GOOD}'.encode("latin-1"), 2, "--encoding"),
        ("h.json", f'[\n{GOOD},\n{{"prompt": oops}},\n{GOOD}]', 3, "not valid JSON"),
        ("l.json", f'[\n{GOOD},\n{{"prompt": "5" x"}},\n{GOOD}\n]', 3, "not valid JSON"),
        ("m.json", f'{{"prompt": "a"\n{GOOD}\n{GOOD}', 1, "not valid JSON"),
        ("i.csv", "prompt,response\na,b\nc,d,e\nf,g", 3, "3 cells"),
        ("j.csv", 'prompt,response\n"a\nb",c\nd,"e\nf,g\n', 4, "quote"),
        ("k.csv", "prompt,response\na,b\nc\nf,g", 3, "1 cells"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 9 else "",
)
def test_a_bad_row_has_its_line_and_the_rest_go_on(tmp_path, name, content, line, problem):
    rows = read(tmp_path, name, content)
    (bad,) = [row for row in rows if row.error]
    assert (bad.line, len(rows)) == (line, 3)
    assert problem in bad.error


def test_a_cut_off_file_keeps_its_rows_and_ends_in_an_error(tmp_path):
    many = "".join(json.dumps({"prompt": str(i**7)}) + "\n" for i in range(20_000))
    for name, content in [("a.gz", gzip.compress(many.encode())[:-999]), ("b.json", f"[{GOOD},")]:
        *good, last = read(tmp_path, name, content)
        assert {row.error for row in good} == {None}
        assert "nothing after this could be read" in last.error


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "no rows"),
        ("prompt,response\n", "no rows"),
        ("a,b\n1,2\n", "--prompt-column"),
        ("prompt,Prompt\n1,2\n", "two columns"),
        (b"PK\x03\x04...", "Excel"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, content, problem):
    with pytest.raises(InputError, match=f"data.csv: .*{problem}"):
        read(tmp_path, "data.csv", content)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.jsonl", '{"instruction": "a", "input": "b", "output": "c"}', [chat("a\n\nb", "c")]),
        ("a.jsonl", '{"user": "u17", "query": "a", "response": "b"}', [chat("a", "b")]),
        (
            "a.json",
            '{"question": "a", "answer": "b", "examples": [{"input": "c"}]}',
            [chat("a", "b")],
        ),
        ("a.csv", "prompt,response,answer\na,,gold", [chat("a")]),
        ("a.csv", "prompt\na\nQuestion|b", [chat("a"), chat("Question|b")]),
        ("a.csv", "User,alice\nprompt,response\na,b", [chat("a", "b")]),
    ],
)
def test_the_right_columns_are_read(tmp_path, name, content, expected):
    assert [row.messages for row in read(tmp_path, name, content)] == expected


def test_a_missing_response_column_is_pointed_out_once(tmp_path):
    notes = []
    read(tmp_path, "a.jsonl", '{"prompt": "a", "bot_text": "b"}\n' * 2, note=notes.append)
    assert ["--response-column" in note for note in notes] == [True]


@pytest.mark.parametrize(
    ("encoding", "prompt", "response"),
    [
        ("cp1251", "Как дела сегодня?", "Спасибо, всё хорошо"),
        ("cp932", "東京の天気はどうですか", "表示は①の晴れです"),
        ("gbk", "今天天气怎么样", "天气很好"),
        ("cp1252", "Grüße aus München", "It costs €6 \u2013 “fine”"),
    ],
)
def test_a_csv_in_a_code_page_is_read_rightly_and_named(tmp_path, encoding, prompt, response):
    notes = []
    content = "prompt;response\n" + "plain;text\n" * 10_000 + f"{prompt};{response}\n"
    rows = read(tmp_path, "a.csv", content.encode(encoding), note=notes.append)
    assert rows[-1].messages == chat(prompt, response)
    assert ["line 10002 is not UTF-8" in note for note in notes] == [True]


def test_a_named_encoding_is_not_second_guessed(tmp_path):
    content = b"prompt,response\na,\x98\n" + "да,нет\n".encode("cp1251")
    bad, good = read(tmp_path, "a.csv", content, encoding="cp1251")
    assert (bad.line, "--encoding" in bad.error) == (2, True)
    assert good.messages == chat("да", "нет")
