"""One text of a streamed response, and where its segments end."""

import io
import unicodedata
from bisect import bisect_right
from dataclasses import replace

from guardrail.conversation.json_keys import KEY_END_CHARACTERS, KeyNames
from guardrail.conversation.parts import Edit, Field, Part, with_pairs_joined
from guardrail.encoder.passages import cut_passages
from guardrail_policies.detectors.escapes import shown_length
from guardrail_policies.detectors.folding import fold

_FIRST_SEGMENT = 32
_LONGEST_SEGMENT = 400
_FURTHEST_PASSAGE = 2_000


class Channel:
    """One text of a streamed response, such as the answer, its reasoning or a tool's arguments.

    Text up to `cleared` has passed its checks, and text up to `released` may be sent.
    """

    def __init__(self, name: str, like: Part) -> None:
        """`like` is the first fragment, whose stage and traits hold for the whole."""
        self._like = replace(like, name=name)
        self.stage = like.stage
        self.rules_only = like.rules_only
        self.held_whole = like.stage == "tool_call"
        self.is_answer = like.stage == "response" and not like.rules_only
        self.length = 0
        self.cleared = 0
        self.released = 0
        self.edits: list[Edit] = []
        self.rewritten: object = None
        """The new value of a text that was held whole and then redacted."""
        self._text = io.StringIO(newline="")
        self._size = _FIRST_SEGMENT
        self._scanned = _FIRST_SEGMENT
        self._boundary: int | None = None
        self._visible = 0
        self._wanted = 0
        self._passage_start = 0
        self._keys = KeyNames()

    def append(self, text: str) -> tuple[int, int]:
        """Add a fragment, and return where it starts and ends."""
        self._text.seek(self.length)
        self._text.write(text)
        self.length += len(text)
        return self.length - len(text), self.length

    def read(self, start: int, end: int) -> str:
        """The text `start:end` as it arrived, without edits."""
        self._text.seek(min(start, self.length))
        return self._text.read(max(0, end - start))

    def part(self, start: int, end: int) -> Part:
        """The text `start:end` as a part that can be checked."""
        first = self._like.fields[0]
        field = Field((self._like.name,), self.read(start, end), first.is_json, first.is_object)
        tool = None if self._like.tool is None else field.raw
        return replace(self._like, fields=(field,), text=with_pairs_joined(field.text()), tool=tool)

    def passage_start(self, limit: int) -> int:
        """The last place up to `limit` where one of the encoder's passages starts.

        A segment that is read from there holds the passages of the whole text, so the encoder
        scores each of them once. `limit` must not fall from one call to the next.
        """
        base = self._passage_start
        for passage in cut_passages(self.read(base, self.cleared)):
            if base + passage.start <= limit:
                self._passage_start = base + passage.start
        # A long run of blanks has no passage, and must not be read again for every segment.
        self._passage_start = max(self._passage_start, limit - _FURTHEST_PASSAGE)
        return self._passage_start

    def next_segment(self, lookahead: int) -> tuple[int, int] | None:
        """The next segment's end, and the end of the text after it that a check must also see.

        Both depend on the text alone, never on how it arrived. A segment ends only between words,
        and spaces, markup and invisible characters do not count as looking ahead.
        """
        while self._scanned < self.length:
            for character in self.read(self._scanned, self._scanned + _LONGEST_SEGMENT):
                self._scanned += 1
                if self._boundary is None:
                    if character.isspace() or unicodedata.east_asian_width(character) == "W":
                        self._boundary = self._scanned
                        self._visible = 0
                        self._wanted = lookahead
                    continue
                if fold(character).strip():
                    self._visible += 1
                if self._visible >= self._wanted:
                    missing = lookahead - shown_length(self.read(self._boundary, self._scanned))
                    if missing > 0:
                        # It grows by a share of itself, which keeps the work linear.
                        self._wanted += max(missing, self._wanted // 4)
                        continue
                    boundary = self._boundary
                    end = self._scanned
                    self._boundary = None
                    self._size = min(2 * self._size, _LONGEST_SEGMENT)
                    # Behind a match that is still open, steps double, which keeps the work linear.
                    step = max(self._size, boundary - self.cleared - _LONGEST_SEGMENT)
                    self._scanned = max(boundary + step, end)
                    return boundary, end
        return None

    def add_edits(self, edits: list[Edit], offset: int) -> None:
        """Record edits whose positions count from `offset`.

        What has been cleared stays as it is, so an edit that starts there is cut to the rest.
        """
        for start, end, replacement in edits:
            start = start + offset
            end = end + offset
            if "\udc00" <= self.read(end, end + 1) <= "\udfff":  # the rest of the last character
                end += 1
            if end > self.cleared:
                following = self.read(end, end + KEY_END_CHARACTERS)
                own = self._keys.replacement(self.read(start, end), following, replacement)
                self.edits.append((max(start, self.cleared), end, own))

    def delivered(self, start: int, end: int) -> object:
        """What may be sent in place of the text `start:end`."""
        if self.rewritten is not None:
            return self.rewritten if start == 0 else ""
        end = min(end, self.released)
        kept = []
        first = bisect_right(self.edits, start, key=lambda edit: edit[1])
        for index in range(first, len(self.edits)):
            low, high, replacement = self.edits[index]
            if low >= end:
                break
            kept += [self.read(start, low), replacement if low >= start else ""]
            start = high
        return "".join(kept) + self.read(start, end)
