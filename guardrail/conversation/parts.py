"""A piece of a message as the checks see it, and how an edit to it is written back."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from guardrail.conversation.json_keys import KEY_END_CHARACTERS, KeyNames
from guardrail_policies.evidence import Stage

Path = tuple[str | int, ...]
Edit = tuple[int, int, str]

# The closing quote is optional, which keeps the scan linear on a string that never ends.
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"?|-?\d[\d.eE+-]*+', re.DOTALL)
_SPLIT_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_WORD_JOINER = "\u2060"


@dataclass(frozen=True, slots=True)
class Field:
    """One value in a message. JSON is shown to the checks with its escapes decoded."""

    path: Path
    """Empty for a separator, which stands in no message."""
    raw: str
    is_json: bool = False
    is_object: bool = False
    """The message holds parsed JSON here, not a string."""

    def text(self) -> str:
        """The value as the checks see it."""
        if not self.is_json or "\\" not in self.raw:
            return self.raw
        return "".join(shown for _, shown, _ in _json_pieces(self.raw))

    def edited(self, edits: Sequence[Edit]) -> Any:
        """The value to write back, after edits to its `text`. JSON stays valid."""
        if not self.is_json:
            return _splice([self.raw], _with_distinct_keys(self.raw, edits))[0]
        pieces = list(_json_pieces(self.raw))
        before = [shown for _, shown, _ in pieces]
        open_to_edit = [kind != "" for _, _, kind in pieces]
        changed = _splice(before, edits, open_to_edit)
        keys = [place for place in range(len(pieces)) if _is_key(pieces, place)]
        names = KeyNames(changed[place] for place in keys if changed[place] == before[place])
        for place in keys:
            if changed[place] != before[place]:
                changed[place] = names.name(before[place], changed[place])
        raw = "".join(
            raw if new == shown else _encode(new, kind)
            for (raw, shown, kind), new in zip(pieces, changed, strict=True)
        )
        return json.loads(raw) if self.is_object else raw


@dataclass(frozen=True, slots=True)
class Part:
    """Fields that a reader takes in as one text, such as the text parts of one message."""

    name: str
    stage: Stage
    fields: tuple[Field, ...]
    text: str
    editable: bool = True
    tool: str | None = None
    rules_only: bool = False
    """Not prose, or of unknown meaning: the rules read it and the models do not."""
    is_name: bool = False
    """It names tools or their servers."""
    signed_block: Path | None = None
    """The block whose signature an edit of this part would break."""
    of_tool: str | None = None
    """The tool that it is the arguments or the result of, where its own message says."""
    call_id: Hashable = None
    """Links a tool's name with its result, and in a stream with its arguments."""
    arguments: str | None = None
    """On the name of a built-in tool: its input as JSON, whose strings are a part of their own."""

    @classmethod
    def of(cls, name: str, stage: Stage, fields: Sequence[Field], **traits: Any) -> "Part":
        """Build a part from its fields. `traits` are the optional attributes."""
        text = with_pairs_joined("".join(field.text() for field in fields))
        return cls(name, stage, tuple(fields), text, **traits)

    def lengths_apart(self) -> list[int]:
        """The lengths of the fields, where the rules must also read each alone."""
        joined = len(self.fields) > 1 and not self.rules_only
        return [len(field.text()) for field in self.fields] if joined else []

    def edited(self, edits: Sequence[Edit]) -> Iterator[tuple[Path, Any]]:
        """New values for the fields that `edits` touch. Edits are sorted and do not overlap."""
        lengths = [len(field.text()) for field in self.fields]
        shares = _share_out(lengths, edits, [bool(field.path) for field in self.fields])
        for field, own in zip(self.fields, shares, strict=True):
            if own:
                yield field.path, field.edited(own)


def with_pairs_joined(text: str) -> str:
    """Read the halves of a surrogate pair, which came apart, as the character a client will show.

    An invisible character takes the second place, so that offsets into the text still hold.
    """

    def joined(pair: re.Match[str]) -> str:
        return pair[0].encode("utf-16", "surrogatepass").decode("utf-16") + _WORD_JOINER

    return text if text.isascii() else _SPLIT_PAIR.sub(joined, text)


def _with_distinct_keys(text: str, edits: Sequence[Edit]) -> list[Edit]:
    names = KeyNames()
    distinct = []
    for start, end, replacement in edits:
        following = text[end : end + KEY_END_CHARACTERS]
        distinct.append((start, end, names.replacement(text[start:end], following, replacement)))
    return distinct


def _is_key(pieces: Sequence[tuple[str, str, str]], place: int) -> bool:
    """A string is followed by its closing quote, and then by what stands before the next value."""
    return pieces[place][2] == "string" and pieces[place + 2][0].lstrip().startswith(":")


def _json_pieces(raw: str) -> Iterator[tuple[str, str, str]]:
    """(as written, as shown, kind). Punctuation has the empty kind and is never edited."""
    position = 0
    for match in _JSON_SCALAR.finditer(raw):
        between = raw[position : match.start()]
        token = match.group()
        position = match.end()
        yield between, between, "" if _is_punctuation(between) else "loose"
        if token[0] != '"':
            yield token, token, "number"
            continue
        try:
            decoded = json.loads(token, strict=False)
        except ValueError:
            yield token, token, "loose"
        else:
            yield from (('"', '"', ""), (token[1:-1], decoded, "string"), ('"', '"', ""))
    rest = raw[position:]
    yield rest, rest, "" if _is_punctuation(rest) else "loose"


def _is_punctuation(text: str) -> bool:
    return re.fullmatch(r"(?:[\s,:{}\[\]]|true|false|null)*+", text) is not None


def _encode(text: str, kind: str) -> str:
    if kind == "loose":
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return quoted if kind == "number" else quoted[1:-1]


def _share_out(
    lengths: Sequence[int], edits: Sequence[Edit], open_to_edit: Sequence[bool] | None = None
) -> list[list[Edit]]:
    """Split edits among consecutive pieces. The first piece touched gets the replacement."""
    shares: list[list[Edit]] = [[] for _ in lengths]
    index = 0
    offset = 0
    for start, end, replacement in edits:
        while index < len(lengths):
            low = max(start - offset, 0)
            high = min(end - offset, lengths[index])
            if low < high and (open_to_edit is None or open_to_edit[index]):
                shares[index].append((low, high, replacement))
                replacement = ""
            if offset + lengths[index] >= end:
                break
            offset += lengths[index]
            index += 1
    return shares


def _splice(
    pieces: Sequence[str], edits: Sequence[Edit], open_to_edit: Sequence[bool] | None = None
) -> list[str]:
    results = []
    shares = _share_out([len(piece) for piece in pieces], edits, open_to_edit)
    for piece, own in zip(pieces, shares, strict=True):
        kept = []
        position = 0
        for start, end, replacement in own:
            kept += [piece[position:start], replacement]
            position = end
        results.append("".join(kept) + piece[position:])
    return results


def awaits_tools(parts: Iterable[Part]) -> bool:
    """Whether a message calls one of the client's tools, and so is not yet the answer."""
    kinds = {
        "name" if part.tool else part.stage for part in parts if part.tool or not part.rules_only
    }
    # The name alone does not say who runs a tool.
    return "tool_call" in kinds or (
        "name" in kinds and not kinds & {"hosted_call", "hosted_result"}
    )
