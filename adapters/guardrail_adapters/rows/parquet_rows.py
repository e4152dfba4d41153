"""Parquet files, read a batch at a time."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from guardrail._runtime.extras import needs_extra
from guardrail.errors import InputError
from guardrail_adapters.rows.header import check_header, column_names, no_header
from guardrail_adapters.rows.records import Columns, Row
from guardrail_adapters.rows.text import UNDECODED

_BATCH_ROWS = 256


def read_parquet(path: Path, columns: Columns) -> Iterator[Row]:
    """Yield each row. `line` counts them from 1."""
    with needs_extra("tables", "reading Parquet"):
        import pyarrow
        from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            names = column_names(file.schema_arrow.names)
            if not columns.used(names):
                raise no_header("its rows", columns)
            check_header("the schema", names, columns)
            number = 0
            for batch in file.iter_batches(_BATCH_ROWS):
                for values in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    yield _row(number, dict(zip(names, values, strict=True)), columns)
    except (pyarrow.ArrowException, OSError):
        raise InputError("the Parquet data is damaged or cut off") from None


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):  # Python's times have no nanoseconds
        column = column.cast(pyarrow.timestamp("us"), safe=False)
    return [_plain(value) for value in column.to_pylist(maps_as_pydicts="lossy")]


def _plain(value: object) -> Any:
    """The value as JSON could hold it."""
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, float) and math.isnan(value):  # how pandas marks an empty cell
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def _row(number: int, record: dict[str, Any], columns: Columns) -> Row:
    for name in columns.used(list(record)):
        if isinstance(record[name], str) and UNDECODED.search(record[name]):
            return Row(number, fields={"id": record.get("id")}, error=f"{name} is not UTF-8 text")
    return columns.to_row(number, record)
