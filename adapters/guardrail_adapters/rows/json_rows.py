"""JSON Lines, and JSON read one element at a time so that memory stays level."""

import re
from collections.abc import Iterator
from itertools import chain

from guardrail.errors import InputError
from guardrail_adapters.rows.records import (
    MAX_ROW_CHARACTERS,
    TEXT_COLUMNS,
    TOO_LONG,
    Columns,
    Row,
    parse_json,
)
from guardrail_adapters.rows.text import UNDECODED, Source

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TOKEN = re.compile(rf'{_STRING}|["\[\]{{}},]', re.DOTALL)
_ROW_KEYS = "|".join(TEXT_COLUMNS)
_LIST_IN_OBJECT = re.compile(
    rf'\s*\{{(?:\s*(?!"(?:{_ROW_KEYS})"){_STRING}\s*:\s*(?:{_STRING}|[\w.+-]++|\{{[^{{}}]*+\}})\s*,)*?'
    r'\s*"(?:data|rows|records|items|examples|results|conversations)"\s*:\s*(?=\[)',
    re.IGNORECASE,
)
_LIST_OF_MESSAGES = re.compile(r'\s*\[\s*\{\s*"(?:role|content)"\s*:')


def read_json_lines(source: Source, columns: Columns, listed: bool = False) -> Iterator[Row]:
    """Yield a row for each line that is not blank.

    `listed` says that the lines stand inside a JSON list. Reading that by lines lets a stray quote
    spoil only one row.
    """
    text = ""
    for number, line in enumerate(source.lines(), start=1):
        if line is None:
            yield Row(number, error=TOO_LONG)
        elif stripped := line.strip("\ufeff\x1a\x1e \t\r\n"):  # joined files keep their marks
            text = stripped
            if listed and text in ("[", "]"):
                continue
            if listed and text[0] in "{,":
                yield _row(number, text.removesuffix("]").strip(","), columns)
            else:
                yield _row(number, text, columns)
    if listed and not text.endswith("]"):
        raise InputError("the file ends before its brackets close")


def read_json(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of a list, of such a list inside an object, or of successive objects."""
    chunks = source.chunks()
    head = next(chunks)
    line = 1
    if wrapper := _LIST_IN_OBJECT.match(head):
        line += head.count("\n", 0, wrapper.end())
        head = head[wrapper.end() :]
    in_list = head.lstrip().startswith("[") and not _LIST_OF_MESSAGES.match(head)
    for number, text in _values(chain([head], chunks), line, in_list, bool(wrapper)):
        yield _row(number, text, columns)


def _row(number: int, text: str, columns: Columns) -> Row:
    if UNDECODED.search(text):
        return Row(number, error="the row is not UTF-8; name the file's encoding with --encoding")
    try:
        return columns.to_row(number, parse_json(text))
    except InputError as error:
        return Row(number, error=str(error))


def _values(
    chunks: Iterator[str], line: int, in_list: bool, wrapped: bool
) -> Iterator[tuple[int, str]]:
    """Cut the text at the edges of its rows, by brackets alone, so one bad row spoils no other."""
    buffer = ""
    depth = 0
    position = 0
    start = 0
    level = int(in_list)

    def take(end: int, resume: int) -> Iterator[tuple[int, str]]:
        nonlocal line, start
        text = buffer[start:end]
        if value := text.strip():
            yield line + text.count("\n", 0, len(text) - len(text.lstrip())), value
        line = line + text.count("\n")
        start = resume

    for chunk in chunks:
        buffer = buffer[start:] + chunk
        position = position - start
        start = 0
        if len(buffer) > MAX_ROW_CHARACTERS:
            raise InputError(f"line {line}: {TOO_LONG}")
        while (token := _TOKEN.search(buffer, position)) and token.group() != '"':
            mark = token.group()
            position = token.end()
            if mark in ("[", "{"):
                depth += 1
            elif mark in ("]", "}"):
                depth -= 1
            if (mark == "," and depth == level) or (mark == "[" and depth == level == 1):
                yield from take(token.start(), position)
            elif mark in ("]", "}") and depth == level:
                yield from take(position, position)
            elif depth < level:
                yield from take(token.start(), position)
                if depth < 0 and not wrapped:
                    raise InputError(f"line {line}: a bracket closes that was never opened")
                if wrapped:
                    return _refuse_more_rows(buffer[position:], chunks, line)
    cut_short = bool(buffer[start:].strip()) and depth > level
    yield from take(len(buffer), len(buffer))
    if depth > 0 and (in_list or not cut_short):
        raise InputError(f"line {line}: the file ends before its brackets close")


def _refuse_more_rows(rest: str, chunks: Iterator[str], line: int) -> None:
    if re.search(rf'(?i)\[\s*\{{|"(?:{_ROW_KEYS})"\s*:', rest + next(chunks, "")):
        raise InputError(
            f"line {line}: more rows follow the list that was read; keep one list a file"
        )
