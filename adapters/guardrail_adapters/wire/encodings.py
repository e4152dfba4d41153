"""Decompressing a request's body."""

import gzip
import io
import zlib
from collections.abc import Iterator, Mapping

import zstandard

from guardrail import InputError

_PIECE_BYTES = 1_000_000
_ENCODINGS = ("gzip", "deflate", "zstd")


def encoding_of(headers: Mapping[str, str]) -> str | None:
    """The compression that a request's headers name, or None. An unknown one is an error."""
    encoding = headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", *_ENCODINGS):
        raise InputError(f"Content-Encoding must be one of {', '.join(_ENCODINGS)}")
    return encoding if encoding in _ENCODINGS else None


def decompressed(sent: bytes, encoding: str) -> Iterator[bytes]:
    """Decompress a body a piece at a time, so that the reader can stop one that swells too far."""
    try:
        if encoding == "deflate":
            yield from _inflated(sent)
        elif encoding == "gzip":
            with gzip.GzipFile(fileobj=io.BytesIO(sent)) as file:
                yield from iter(lambda: file.read(_PIECE_BYTES), b"")
        else:
            reader = zstandard.ZstdDecompressor().stream_reader(sent, read_across_frames=True)
            yield from iter(lambda: reader.read(_PIECE_BYTES), b"")
    except (zlib.error, zstandard.ZstdError, gzip.BadGzipFile, EOFError):
        raise InputError(f"the body is not valid {encoding}") from None


def _inflated(sent: bytes) -> Iterator[bytes]:
    # Some clients leave zlib's header out.
    has_header = bool(sent) and sent[0] & 0x0F == zlib.DEFLATED
    inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    while piece := inflater.decompress(sent, _PIECE_BYTES):
        yield piece
        sent = inflater.unconsumed_tail
    if not inflater.eof:
        raise EOFError
