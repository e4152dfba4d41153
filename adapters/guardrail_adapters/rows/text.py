"""A file's bytes as text: gzip, byte-order marks and encodings."""

import codecs
import gzip
import io
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TextIO

from guardrail.errors import InputError
from guardrail_adapters.rows.records import MAX_ROW_CHARACTERS

ZIP_MARK = b"PK\x03\x04"
PARQUET_MARK = b"PAR1"

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_OTHER_FORMATS = {
    ZIP_MARK: "a gzipped or piped Excel workbook",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook",
    PARQUET_MARK: "a gzipped or piped Parquet file",
    b"%PDF": "a PDF",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
}
# What spreadsheets save a CSV in, by the language of the machine.
_CODE_PAGES = (
    "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp932",
    "gb18030", "cp949", "big5",
)  # fmt: skip
_SAMPLE_LINES = 200
UNDECODED = re.compile("[\udc80-\udcff]")
"""Matches a byte that was not valid in the file's encoding."""


def open_text(raw: io.BufferedReader, encoding: str | None) -> TextIO:
    """Open a file's bytes as text, unzipped if need be. Other known formats are refused by name."""
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    head = stream.peek(8)
    for magic, name in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"this is {name}; save it as JSON Lines, JSON, CSV, .xlsx or Parquet")
    marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if marked is None and head[:4].count(0) == 2:
        marked = "utf-16-be" if head[0] == 0 else "utf-16-le"
    try:
        return io.TextIOWrapper(stream, encoding or marked or "utf-8-sig", "surrogateescape", "")
    except LookupError:
        raise InputError(f"{encoding!r} is not a known text encoding") from None


class Source:
    """A text stream that can be looked into before it is read."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.is_taken_for_utf8 = stream.encoding == "utf-8-sig"
        self.head = stream.readline(1 << 16)
        while len(self.head) < 1 << 16 and (more := stream.readline(1 << 16)):
            self.head += more

    def chunks(self) -> Iterator[str]:
        """The whole text, in pieces of bounded size."""
        yield self.head
        yield from iter(lambda: self._stream.read(1 << 20), "")

    def lines(self) -> Iterator[str | None]:
        """Each line with its ending. One past the limit is skipped, and stands as None."""
        pieces = io.StringIO(self.head, newline="").readlines()
        if pieces and not pieces[-1].endswith(("\n", "\r")):
            pieces[-1] += self._stream.readline(MAX_ROW_CHARACTERS)
        for source in (pieces, iter(lambda: self._stream.readline(MAX_ROW_CHARACTERS + 1), "")):
            for line in source:
                if len(line) <= MAX_ROW_CHARACTERS:
                    yield line
                    continue
                rest = line
                while rest and not rest.endswith(("\n", "\r")):
                    rest = self._stream.readline(1 << 20)
                yield None


def decoded_lines(source: Source, note: Callable[[str], None]) -> Iterator[str | None]:
    """The lines, with those that are not UTF-8 read in the code page that chardet finds."""
    lines = source.lines()
    for number, line in enumerate(lines, start=1):
        if source.is_taken_for_utf8 and (first := _undecoded_bytes(line)):
            import chardet  # slow to import, and few files need it

            ahead = list(islice(lines, _SAMPLE_LINES))
            sample = first + b"".join(map(_undecoded_bytes, ahead))
            encoding = chardet.detect(sample, include_encodings=_CODE_PAGES)["encoding"]
            if encoding is None:
                raise InputError(f"line {number} is not UTF-8; name its encoding with --encoding")
            note(f"line {number} is not UTF-8, so it is read as {encoding}; see --encoding")
            for later in chain([line], ahead, lines):
                raw = _undecoded_bytes(later)
                yield raw.decode(encoding, "surrogateescape") if raw else later
            return
        yield line


def _undecoded_bytes(line: str | None) -> bytes:
    """Empty for a line that was read well."""
    return line.encode(errors="surrogateescape") if line and UNDECODED.search(line) else b""
