"""What a client saw, read with no help from the code under test."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from guardrail_adapters.conformance.scripts import Json


@dataclass
class Seen:
    """A response as the client received it."""

    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    documents: list[Json] = field(default_factory=list)
    """The body, or each event."""
    raw: bytes | None = None
    """None where an SDK kept the bytes to itself."""
    broken: bool = False

    def values(self, *ending: str) -> list[Any]:
        """Every value whose path ends in these keys, in all the documents."""
        return [value for path, value in self._leaves() if path[-len(ending) :] == ending]

    def everything(self) -> str:
        """All strings, with those of one field joined, so that a text in fragments shows too."""
        joined: defaultdict[tuple[str, ...], str] = defaultdict(str)
        for path, value in self._leaves():
            if isinstance(value, str):
                joined[path] += value
        return "\n".join([*joined.values(), (self.raw or b"").decode(errors="replace")])

    def text(self, choice: int = 0) -> str:
        """The answer that a user would read, in any API's shape."""
        pieces = []
        for document in self.documents:
            for own in document.get("choices") or []:
                said = own.get("message") or own.get("delta") or {"content": own.get("text")}
                if own["index"] == choice:
                    pieces.append(said.get("content"))
            if document.get("type") == "response.output_text.delta":
                pieces.append(document["delta"])
            elif document.get("type") == "content_block_delta":
                pieces.append(document["delta"].get("text"))
            for item in [*document.get("output", []), document]:
                if item.get("type") == "message":
                    pieces += [block.get("text") for block in item["content"]]
        return "".join(filter(None, pieces))

    def tool_arguments(self) -> list[Any]:
        """The arguments of each tool call, joined from their fragments and parsed."""
        calls: defaultdict[object, str] = defaultdict(str)
        for document in self.documents:
            for own in document.get("choices") or []:
                said = own.get("message") or own.get("delta") or {}
                for position, call in enumerate(said.get("tool_calls") or []):
                    calls[call.get("index", position)] += call["function"].get("arguments") or ""
            for item in [*document.get("output", []), *document.get("content", [])]:
                if item["type"] in ("function_call", "tool_use"):
                    calls[item["id"]] = item.get("arguments") or json.dumps(item["input"])
            if document.get("type") == "response.function_call_arguments.delta":
                calls[document["output_index"]] += document["delta"]
            elif (
                document.get("type") == "content_block_delta"
                and "partial_json" in document["delta"]
            ):
                calls[document["index"]] += document["delta"]["partial_json"]
        return [json.loads(arguments) for arguments in calls.values()]

    def refusals(self) -> int:
        """How many choices ended in the API's own way of saying so."""
        reasons = self.values("finish_reason") + self.values("incomplete_details", "reason")
        return reasons.count("content_filter") + self.values("stop_reason").count("refusal")

    def blocked_by_error(self) -> bool:
        """Whether the guard answered with a `content_filter` error, in place of a refusal."""
        return self.status in (200, 400) and "content_filter" in self.values("error", "code")

    def _leaves(self) -> Iterator[tuple[tuple[str, ...], Any]]:
        pending: list[tuple[tuple[str, ...], Any]] = [((), self.documents)]
        while pending:
            path, value = pending.pop()
            if isinstance(value, dict):
                own = (*path, f"#{value['index']}") if "index" in value else path
                pending += [((*own, key), item) for key, item in reversed(value.items())]
            elif isinstance(value, list):
                pending += [(path, item) for item in reversed(value)]
            else:
                yield path, value


def documents_in(raw: bytes) -> list[Json]:
    """The JSON of a whole body, or of each event of a stream."""
    if raw.lstrip().startswith(b"{"):
        return [json.loads(raw)]
    lines = [line for line in raw.splitlines(keepends=True) if line.endswith((b"\n", b"\r"))]
    return [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]
