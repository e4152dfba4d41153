"""PEM private keys in which each line is quoted, numbered, commented out or logged."""

import re
from collections.abc import Iterator

from guardrail_policies.detectors.folding import Place

_PATTERN = r"-----BEGIN [A-Z ]{0,32}PRIVATE KEY(?: BLOCK)?-----"
_HEADER = re.compile(_PATTERN)
_FOOTER = re.compile(_PATTERN.replace("BEGIN", "END"))
_LINE_END = re.compile(r"[^\w\n]{0,16}\n")
# Both are matched against a whole line, which may close with a quote, a comma or the like.
_KEY_LINE = re.compile(r".{0,160}?(?<![A-Za-z0-9+/=])([A-Za-z0-9+/=]{16,}+)(?:\\n)?\W{0,16}")
_FIELD_LINE = re.compile(r".{0,160}?\b(?:Proc-Type|DEK-Info|Version|Comment): .*")
_LONGEST_LINE = 4_096
_SHORTEST_FIRST_LINE = 32
_MOST_OTHER_LINES = 3


def prefixed_keys(text: str) -> Iterator[Place]:
    """The start and end of each private key, whatever prefix its lines have."""
    position = 0
    while header := _HEADER.search(text, position):
        end = _end_of_key(text, header)
        if end is not None:
            yield header.start(), end
        position = end or header.end()


def _end_of_key(text: str, header: re.Match[str]) -> int | None:
    """Where the key after `header` ends, or None if none follows.

    A key that was cut off ends with its last line.
    """
    line_end = _LINE_END.match(text, header.end())
    if line_end is None:
        return None
    before_header = text[max(0, header.start() - _LONGEST_LINE) : header.start()]
    prefix_length = len(before_header.rpartition("\n")[2])
    start = line_end.end()
    end = None
    other_lines = 0
    while start < len(text) and other_lines <= _MOST_OTHER_LINES:
        line = text[start : start + _LONGEST_LINE].partition("\n")[0]
        if _HEADER.search(line):
            break
        if footer := _FOOTER.search(line):
            return None if end is None else start + footer.end()
        body = _KEY_LINE.fullmatch(line)
        if body and (end or len(body[1]) >= _SHORTEST_FIRST_LINE):
            end = start + body.end(1)
            other_lines = 0
        elif end and start + len(line) == len(text) and _is_cut_prefix(line, prefix_length):
            return len(text)
        elif end or not _FIELD_LINE.fullmatch(line):
            # Only a blank line, or the key's short last one, may come between.
            if len(line.strip()) > prefix_length + _SHORTEST_FIRST_LINE:
                break
            other_lines += 1
        start += len(line) + 1
    return end


def _is_cut_prefix(last_line: str, prefix_length: int) -> bool:
    """A stream's look-ahead can end inside a long prefix, and the key must stay open then."""
    return _SHORTEST_FIRST_LINE <= len(last_line) <= prefix_length + _SHORTEST_FIRST_LINE
