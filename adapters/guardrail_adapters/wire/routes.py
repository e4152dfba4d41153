"""Which routes are checked, which carry no generated text, and which format a body is in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from guardrail_adapters.wire.anthropic import Anthropic
from guardrail_adapters.wire.base import Format, Json
from guardrail_adapters.wire.openai_chat import Chat, Completions
from guardrail_adapters.wire.openai_responses import Responses

CHAT = Chat()
COMPLETIONS = Completions()
RESPONSES = Responses()
ANTHROPIC = Anthropic()


@dataclass(frozen=True, slots=True)
class Route:
    """How the traffic of one method and path is checked."""

    kind: Literal["generate", "fetch", "send", "plain"]
    """`fetch` returns stored text, `send` only takes text, and `plain` is not checked."""
    wire: Format = CHAT
    is_conversation: bool = True
    blocks_by_error: bool = False
    """A refusal in the usual shape would be taken for the result."""


_ID = r"[\w:-][\w.:-]*"
_ROUTES = [
    ("POST", "chat/completions", Route("generate", CHAT)),
    ("POST", "completions", Route("generate", COMPLETIONS)),
    ("POST", "responses", Route("generate", RESPONSES)),
    ("POST", "responses/compact", Route("generate", RESPONSES, blocks_by_error=True)),
    ("POST", "messages", Route("generate", ANTHROPIC)),
    ("GET", f"responses/{_ID}", Route("fetch", RESPONSES)),
    ("POST", f"responses/{_ID}/cancel", Route("fetch", RESPONSES)),
    ("GET", f"chat/completions/{_ID}", Route("fetch", CHAT)),
    ("POST", "messages/count_tokens", Route("send", ANTHROPIC)),
    ("POST", "responses/input_tokens", Route("send", RESPONSES)),
    ("POST", "(embeddings|moderations)", Route("send", is_conversation=False)),
    ("GET", r"models(/(?:[\w:@-]|%2[Ff])(?:[\w.:@-]|%2[Ff])*)*", Route("plain")),
    ("DELETE", f"(responses|chat/completions)/{_ID}", Route("plain")),
]
_COMPILED = [(method, re.compile(f"/{path}", re.ASCII), route) for method, path, route in _ROUTES]
_PREFIX = re.compile(r"(/openai(?=/))?(/v1(?=/))?")
_DEPLOYMENT = re.compile(r"\A/deployments/[\w.-]+")


def without_prefix(path: str) -> str:
    """The path without a leading `/v1` or Azure's `/openai`, which only some base URLs hold."""
    return _PREFIX.sub("", path, count=1)


def find_route(method: str, path: str, allowed: Sequence[str] = ()) -> Route | None:
    """How to check a request, or None if its route is refused.

    `path` is as sent, below the base URL. `allowed` has globs of routes that may pass unchecked.
    """
    path = without_prefix(path).removesuffix("/")
    # An upstream that tidies such a path could serve another route than the one matched here.
    if ".." in path or "//" in path or re.search(r"[\\;]|%(?!2[Ff])", path):
        return None
    plain = _DEPLOYMENT.sub("", path)
    for own_method, pattern, route in _COMPILED:
        if method == own_method and pattern.fullmatch(plain):
            return route
    for entry in allowed:
        named, _, glob = entry.rpartition(" ")
        if named in ("", method) and fnmatchcase(path, without_prefix(glob)):
            return Route("plain")
    return None


def format_of(body: Json, expected: Format) -> Format:
    """The format that a response or its first event is really in."""
    kind = str(body.get("type"))
    if "choices" in body:
        return expected if isinstance(expected, Chat) else CHAT
    if kind.startswith("response.") or body.get("object") == "response":
        return RESPONSES
    if kind.startswith(("message", "content_block")):
        return ANTHROPIC
    return expected
