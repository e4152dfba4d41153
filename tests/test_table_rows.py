"""Excel and Parquet files, as people and their programs save them."""

import json
import sys
from datetime import datetime

import pyarrow
import pytest
from openpyxl import Workbook
from pyarrow import parquet
from support import chat

from guardrail import ConfigError, InputError
from guardrail_adapters.rows.reader import RowFile, data_files

HEADER = ["id", "prompt", "response", "label"]
ROWS = [[1, "Caf\u00e9?", "Yes,\nplease", 0], [2, "Sum?", 42, 1]]
EXPECTED = [("1", chat("Caf\u00e9?", "Yes,\nplease"), "0"), ("2", chat("Sum?", "42"), "1")]
SHEETS = {
    "clean": {"Sheet": [HEADER, *ROWS]},
    "title": {"Sheet": [["Prompt"], ["March"], [], HEADER, *ROWS]},
    "gaps": {"Sheet": [HEADER, [], ROWS[0], [" "], HEADER, ROWS[1], []]},
    "case": {"Sheet": [[" ID", "Prompt ", "RESPONSE", "Label"], *ROWS]},
    "indented": {"Sheet": [[None, *row] for row in (HEADER, *ROWS)]},
    "side notes": {"Sheet": [HEADER, *[[*r, None, "seen"] for r in ROWS], [None] * 5 + ["end"]]},
    "sheets": {"Notes": [["column"], ["prompt"], ["id"]], "Data": [HEADER, *ROWS], "Empty": []},
    "hidden copy": {"hidden": [HEADER, ROWS[0]], "Data": [HEADER, *ROWS]},
}


def workbook(folder, sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if "hidden" in sheets:
        book["hidden"].sheet_state = "hidden"
    book.save(folder / "rows.xlsx")
    return folder / "rows.xlsx"


@pytest.mark.parametrize("sheets", SHEETS.values(), ids=SHEETS)
def test_a_sheet_as_people_save_it_reads_as_a_clean_one(sheets, tmp_path):
    rows = RowFile(workbook(tmp_path, sheets))
    assert [(row.id, row.messages, row.fields["label"]) for row in rows] == EXPECTED


@pytest.mark.parametrize(
    ("sheets", "problem"),
    [
        ({"May": [HEADER, *ROWS], "June": [HEADER, *ROWS]}, "'May' and 'June' each hold rows"),
        ({"Sheet": [["a", "b"], [1, 2]]}, "--prompt-column"),
        ({"Sheet": [[], ["prompt", "Prompt"], [1, 2]]}, "sheet 'Sheet', row 2: two columns"),
        ({"Sheet": [HEADER]}, "no rows"),
    ],
)
def test_an_unusable_workbook_is_named_with_the_cause(sheets, problem, tmp_path):
    with pytest.raises(InputError, match=f"rows.xlsx: .*{problem}"):
        list(RowFile(workbook(tmp_path, sheets)))


def test_text_that_became_a_formula_is_never_taken_for_an_empty_cell(tmp_path):
    rows = [[], HEADER, [1, "a", "=1+1"], [2, "a", "#NAME?"], [3, "a", "b_x000D_c"]]
    unsaved, failed, good = RowFile(workbook(tmp_path, {"Sheet": rows}))
    assert (unsaved.line, unsaved.id) == (3, "1")
    assert "C3 holds a formula with no saved result" in unsaved.error
    assert failed.error == "the cell C4 holds the error #NAME?"
    assert good.messages == chat("a", "b\rc")


def test_parquet_with_nested_messages_and_types_that_json_lacks(tmp_path):
    columns = {
        "Messages": [chat("a", "b"), None, None],
        "Prompt": [None, b"c", b"\xff"],
        "label": [1.0, float("nan"), 0.0],
        "at": pyarrow.array([1, 2, 3], pyarrow.timestamp("ns", "UTC")),
        "day": [datetime(2026, 3, 1).date()] * 3,
    }
    parquet.write_table(pyarrow.table(columns), tmp_path / "rows.parquet")
    (tmp_path / "~$rows.xlsx").write_text("Excel's own")
    (path,) = data_files([tmp_path])
    nested, binary, undecodable = RowFile(path)
    assert (nested.messages, binary.messages) == (chat("a", "b"), chat("c"))
    assert (binary.line, binary.fields["label"]) == (2, None)
    assert json.loads(json.dumps(nested.fields))["day"] == "2026-03-01"
    assert undecodable.error == "prompt is not UTF-8 text"


def test_unusable_parquet_is_named_with_the_cause(tmp_path):
    path = tmp_path / "rows.parquet"
    parquet.write_table(pyarrow.table({"a": [1]}), path)
    with pytest.raises(InputError, match="--prompt-column"):
        list(RowFile(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"rows\.parquet: the Parquet data is damaged"):
        list(RowFile(path))


@pytest.mark.parametrize(("module", "content"), [("openpyxl", b"PK\3\4"), ("pyarrow", b"PAR1")])
def test_the_missing_extra_is_named(module, content, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(ConfigError, match="`tables` extra"):
        list(RowFile(tmp_path / "rows"))
