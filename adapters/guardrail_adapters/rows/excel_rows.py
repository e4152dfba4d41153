"""Excel workbooks, with a table under any title rows on one of their sheets."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from guardrail._runtime.extras import needs_extra
from guardrail.errors import GuardrailError, InputError
from guardrail_adapters.rows.header import (
    HEADER_WITHIN_LINES,
    Header,
    check_header,
    column_names,
    find_header,
    no_header,
)
from guardrail_adapters.rows.records import Columns, Row


def read_excel(path: Path, columns: Columns, note: Callable[[str], None]) -> Iterator[Row]:
    """Yield the rows of the sheet that has our columns. `line` is the sheet's own row number."""
    with needs_extra("tables", "reading Excel"):
        from openpyxl import load_workbook

    # Opened twice, since only the formulas show which empty cells were never worked out.
    with path.open("rb") as one, path.open("rb") as other, _naming_damage():
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            values = load_workbook(one, read_only=True, data_only=True)
            formulas = load_workbook(other, read_only=True)
        with closing(values), closing(formulas):
            title, header = _choose_sheet(values, columns, note)
            check_header(f"sheet {title!r}, row {header.position + 1}", header.names, columns)
            rows = zip(_cells(values[title]), _cells(formulas[title]), strict=True)
            below = islice(enumerate(rows, start=1), header.position + 1, None)
            for number, (cells, written) in below:
                if row := _row(number, cells, written, header.names, columns):
                    yield row


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except GuardrailError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(
            f"this is a zip archive, but not a whole Excel workbook ({type(error).__name__}); "
            "save it as .xlsx or CSV"
        ) from None


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs store a size that leaves rows out
    yield from sheet.iter_rows()


def _choose_sheet(
    workbook: Any, columns: Columns, note: Callable[[str], None]
) -> tuple[str, Header]:
    headers: dict[str, Header] = {}
    for sheet in workbook.worksheets:
        opening = islice(_cells(sheet), HEADER_WITHIN_LINES)
        header = find_header(([[_text(cell) for cell in cells]] for cells in opening), columns)
        if header is not None and sheet.sheet_state == "visible":
            headers[sheet.title] = header
    if not headers:
        raise no_header(f"the first {HEADER_WITHIN_LINES} rows of each visible sheet", columns)
    most = max(header.merit for header in headers.values())
    best = [title for title, header in headers.items() if header.merit == most]
    if len(best) > 1:
        raise InputError(
            f"the sheets {' and '.join(map(repr, best))} each hold rows; "
            "hide all but one, or save each as a file of its own"
        )
    if len(workbook.worksheets) > 1:
        note(f"only the sheet {best[0]!r} is read")
    return best[0], headers[best[0]]


def _row(
    number: int,
    cells: tuple[Any, ...],
    written: tuple[Any, ...],
    names: list[str],
    columns: Columns,
) -> Row | None:
    """None for a blank row or a repeated header. Cells with no header above them are notes."""
    texts = [_text(cell) for cell in cells[: len(names)]]
    texts += [""] * (len(names) - len(texts))
    record = {name: text or None for name, text in zip(names, texts, strict=True) if name}
    needed = (*columns.used(names), "label")
    for name, cell, formula in zip(names, cells, written, strict=False):
        if name in needed and (fault := _fault(cell, formula)):
            problem = f"the cell {formula.coordinate} holds {fault}"
            return Row(number, fields={"id": record.get("id")}, error=problem)
    if column_names(texts) == names or not any(text and text.strip() for text in record.values()):
        return None
    return columns.to_row(number, record)


def _fault(cell: Any, formula: Any) -> str | None:
    """Text that starts with `=` is taken for a formula, and must not pass for an empty cell."""
    if cell.data_type == "e":
        return f"the error {cell.value}"
    if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
        return "a formula with no saved result; store it as text, or save the file in Excel"
    return None


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(unescape(str(value)))
