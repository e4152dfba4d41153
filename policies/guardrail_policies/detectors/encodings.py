"""Text that hides inside other text: base64, hex, spaced-out letters and Unicode's tags."""

import binascii
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits, hexdigits

from guardrail_policies.detectors.folding import Place

_LEVELS = 2
# It keeps a word or a pattern from running from one piece into the next.
_BETWEEN_PIECES = "\n\ufffd\n"

_DIGIT = "[A-Za-z0-9+/_-]"
_RUN = re.compile(rf"(?:{_DIGIT}{{40,}}+\r?\n[ \t]*(?={_DIGIT}))*+{_DIGIT}++={{0,2}}")
_RUN_PIECE = re.compile(r"[A-Za-z0-9+]{8,}+={0,2}")
_HEX_RUN = re.compile(r"(?:0x)?((?:[0-9A-Fa-f]{2}){4,}+)")
_URL_SAFE = str.maketrans("-_", "+/", "\r\n \t=")
_SHORTEST_RUN = 8
_SHORTEST_ODD_RUN = 10
_SHORTEST_SHIFTED_RUN = 32
_UNREADABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffd]")
_CHARACTERS_A_FLAW = 8
# Random bytes are printable for this long about once in ten billion.
_PRINTABLE_STRETCH = re.compile(rb"[\t\n\r -~]{24,}")

_HEX = "[0-9A-Fa-f]"
_HEX_GAP = r"(?:,?\s?(?:0x|\\x)|, |[\s:,-])"
_SEPARATED_HEX = re.compile(rf"{_HEX}{_HEX}(?:{_HEX_GAP}{_HEX}{_HEX}(?!{_HEX})){{3,}}+")
_HEX_PAIR = re.compile(rf"{_HEX}{_HEX}")
_HEX_PREFIXES = ("0x", "\\x")

_GAP = r"[\s.,*_|/\u00b7\u2022-]"
_LONE = r"[^\W_](?![^\W_])"
# A gap is the same between the letters of a word, and may be wider between words.
_SPACED = re.compile(
    rf"(?<![^\W_])[^\W_](?P<gap> {_GAP} |{_GAP} ?)"
    rf"{_LONE}(?:(?:(?P=gap)|\s{{1,3}}|(?P=gap)(?:(?:[^\w\s]|_)(?P=gap)){{1,4}}){_LONE})++"
)
_ADJOINING = re.compile(r"\A\S*")
_MOST_ADJOINING = 32
_SHORTEST_WITH_COMMAS = 4
_ONE_LETTER_WORDS = "aAI"


def _table(**kinds: str) -> bytes:
    """For `bytes.translate`: each listed character becomes its kind's name, any other a space."""
    names = {ord(character): ord(name) for name, own in kinds.items() for character in own}
    return bytes(names.get(code, ord(" ")) for code in range(256))


# The patterns above are slow to search with, so they are tried only where a sketch of the text,
# with one byte for each character, has their outline. What is not ASCII is "?" there.
_BASE64_SKETCH = _table(a=f"{ascii_lowercase}/_-", A=f"{ascii_uppercase}{digits}+")
_MIXED_WORD = re.compile(rb"A(?<=[aA]A)[aA]*+")
_LETTER_SKETCH = _table(x=f"{ascii_letters}{digits}?")
_LONE_LETTERS = re.compile(rb" x {1,9}x(?= )")
_HEX_SKETCH = _table(h=hexdigits)
_HEX_PAIRS = re.compile(rb"hh(?: {1,4}| {0,2}h )hh(?: {1,4}| {0,2}h )hh")

_TAGS = re.compile("[\U000e0020-\U000e007e]+")
_TAGS_AS_ASCII = {0xE0000 + code: code for code in range(0x20, 0x7F)}


@dataclass(frozen=True, slots=True)
class _Piece:
    """Some hidden text, which is written at `start:end`."""

    text: str
    start: int
    end: int
    offsets: Sequence[int] = ()
    """Where each character is written. Without them, any match stands for the whole piece."""

    def written_span(self, start: int, end: int) -> Place:
        if not self.offsets:
            return self.start, self.end
        return self.offsets[start], self.offsets[end - 1] + 1


class Hidden:
    """All that hides in a text, as one text that the rules can read."""

    def __init__(self, written: str) -> None:
        self._pieces = list(_pieces(written, _LEVELS))
        self.text = _BETWEEN_PIECES.join(piece.text for piece in self._pieces)
        sizes = (len(piece.text) + len(_BETWEEN_PIECES) for piece in self._pieces)
        self._starts = list(accumulate(sizes, initial=0))

    def written_spans(self, start: int, end: int) -> Iterator[Place]:
        """Where a match in `text` is written: one place for each piece that it touches."""
        for index in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, end)):
            piece = self._pieces[index]
            low = max(start - self._starts[index], 0)
            high = min(end - self._starts[index], len(piece.text))
            if low < high:
                yield piece.written_span(low, high)


def compacted(text: str) -> str:
    """The text with each run of hex or of spaced-out letters as short as it reads."""
    text = _SEPARATED_HEX.sub(lambda run: "x" * len(_HEX_PAIR.findall(run[0])), text)
    return _SPACED.sub(lambda run: run[0].replace(run["gap"], ""), text)


def _pieces(text: str, levels: int) -> Iterator[_Piece]:
    plain = text.encode("ascii", errors="replace")
    encoded = *_encoded(text, plain), *_separated_hex(text, plain)
    for piece in (*encoded, *_spaced(text, plain), *_tagged(text)):
        yield piece
        if levels > 1 and len(piece.text) >= _SHORTEST_RUN:
            for inner in _pieces(piece.text, levels - 1):
                yield _Piece(inner.text, *piece.written_span(inner.start, inner.end))


def _runs(text: str, plain: bytes) -> Iterator[re.Match[str]]:
    """Stretches of base64's digits that are not ordinary words."""
    sketch = plain.translate(_BASE64_SKETCH)
    covered = 0
    for word in _MIXED_WORD.finditer(sketch):
        start = sketch.rfind(b" ", 0, word.start()) + 1
        is_long = word.end() - start >= _SHORTEST_RUN - 2  # less its padding
        if is_long and start >= covered and (run := _RUN.match(text, start)):
            covered = run.end()
            yield run


def _spaced_runs(text: str, plain: bytes) -> Iterator[re.Match[str]]:
    covered = 0
    for outline in _LONE_LETTERS.finditer(b" %b " % plain.translate(_LETTER_SKETCH)):
        # The first letter may have been missed, behind a quotation mark that is not ASCII.
        for start in range(max(covered, outline.start() - 4), outline.end()):
            if run := _SPACED.match(text, start):
                covered = run.end()
                yield run
                break


def _encoded(text: str, plain: bytes) -> Iterator[_Piece]:
    for run in _runs(text, plain):
        start, end = run.span()
        if decoded := _decoded(run[0]):
            yield _Piece(decoded, start, end)
            continue
        # It may stand in a path or a name, whose separators are digits of base64 too.
        for part in _RUN_PIECE.finditer(text, start, end):
            if part[0] != run[0] and (decoded := _decoded(part[0])):
                yield _Piece(decoded, *part.span())
        if end - start >= _SHORTEST_SHIFTED_RUN and (stretches := _stretches(run[0])):
            yield _Piece(stretches, start, end)


def _decoded(run: str) -> str:
    """What a run of hex or base64 says, or nothing if it is not text."""
    bare = run.translate(_URL_SAFE)
    if len(run) < _SHORTEST_RUN or (len(run) % 4 and len(run) < _SHORTEST_ODD_RUN):
        return ""
    if pairs := _HEX_RUN.fullmatch(bare):
        return _readable(bytes.fromhex(pairs[1]))
    return _readable(_from_base64(bare))


def _from_base64(bare: str) -> bytes:
    whole = bare[:-1] if len(bare) % 4 == 1 else bare
    return binascii.a2b_base64(f"{whole}==")


def _readable(data: bytes) -> str:
    text = data.decode(errors="replace")
    flaws = len(_UNREADABLE.findall(text))
    is_text = not flaws or (flaws + 1) * _CHARACTERS_A_FLAW <= len(text)
    return text if is_text else ""


def _stretches(run: str) -> str:
    """The text in base64 that is otherwise binary, or that starts in the middle of a byte."""
    bare = run.translate(_URL_SAFE)
    shifted = (_from_base64(bare[shift:]) for shift in range(4))
    return "\n".join(text.decode() for data in shifted for text in _PRINTABLE_STRETCH.findall(data))


def _separated_hex(text: str, plain: bytes) -> Iterator[_Piece]:
    if not _HEX_PAIRS.search(plain.translate(_HEX_SKETCH)):
        return
    for run in _SEPARATED_HEX.finditer(text):
        pairs = _HEX_PAIR.findall(run[0].replace("0x", " "))
        if decoded := _readable(bytes.fromhex("".join(pairs))):
            start, end = run.span()
            has_prefix = text.endswith(_HEX_PREFIXES, 0, start)
            yield _Piece(decoded, start - 2 * has_prefix, end)


def _spaced(text: str, plain: bytes) -> Iterator[_Piece]:
    for run in _spaced_runs(text, plain):
        start, end = run.span()
        gap = run["gap"]
        if _is_a_list(run[0], gap):
            continue
        letters = _without_gaps(text, start, end, gap)
        first, last = _with_adjoining(text, start, end)
        readings = [[*range(first, start), *letters, *range(end, last)]]
        # In "a k i l l switch", the first letter is a word of its own.
        if text[start] in _ONE_LETTER_WORDS:
            readings.append(letters[1:])
        if text[end - 1] in _ONE_LETTER_WORDS:
            readings.append(letters[:-1])
        for offsets in readings:
            yield _Piece("".join(text[offset] for offset in offsets), start, end, offsets)


def _is_a_list(run: str, gap: str) -> bool:
    """Ratings, versions and a function's arguments spell nothing."""
    letters = sum(map(str.isalpha, run))
    if not letters:
        return gap not in (" ", "-")
    return "," in gap and letters < _SHORTEST_WITH_COMMAS


def _with_adjoining(text: str, start: int, end: int) -> Place:
    """A place, widened by whatever is stuck to it with no space between."""
    before = _ADJOINING.findall(text[max(0, start - _MOST_ADJOINING) : start][::-1])[0]
    after = _ADJOINING.findall(text[end : end + _MOST_ADJOINING])[0]
    return start - len(before), end + len(after)


def _without_gaps(text: str, start: int, end: int, gap: str) -> list[int]:
    """The offsets of a spaced-out run's characters. One gap after each is left out."""
    offsets = []
    position = start
    while position < end:
        offsets.append(position)
        position += 1
        if text.startswith(gap, position) and not text[position - 1].isspace():
            position += len(gap)
    return offsets


def _tagged(text: str) -> Iterator[_Piece]:
    runs = [] if text.isascii() else [run.span() for run in _TAGS.finditer(text)]
    if not runs:
        return
    shown = text.translate(_TAGS_AS_ASCII)
    # Tags may go on from the visible text, stand alone, or be strewn through it.
    for run in runs:
        for start, end in dict.fromkeys([run, _with_adjoining(text, *run)]):
            yield _Piece(shown[start:end], start, end, range(start, end))
    if len(runs) > 1:
        offsets = [offset for start, end in runs for offset in range(start, end)]
        yield _Piece("".join(shown[offset] for offset in offsets), 0, len(text), offsets)
