"""What every case is made of: the markers, one call, and what is expected of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from guardrail_adapters.conformance.clients import Ask, Client
from guardrail_adapters.conformance.observed import Seen
from guardrail_adapters.conformance.requests import PLAIN, request
from guardrail_adapters.conformance.scripts import PATHS, Answer, Api, Json
from guardrail_adapters.conformance.upstream import Script, ScriptedUpstream

MARKER = "ZEBRA-7"
EMAIL = "ada@example.com"
MASK = "[redacted]"
RULES: list[Json] = [
    {"id": "conformance-marker", "match": {"pattern": MARKER}, "action": "block"},
    {"id": "conformance-email", "match": {"pii": "email"}, "action": "redact", "replacement": MASK},
]
FILLER = (
    "On Monday, visit the caf\u00e9 and write a list of the week's tasks. On Tuesday, start with "
    "the longest one. Keep Wednesday for meetings, and use Thursday to catch up on reading. "
)
CONVERSATIONS: tuple[Api, ...] = ("chat", "responses", "anthropic")


class NonconformingError(Exception):
    """The guard did not do what a case expects."""


def expect(holds: object, otherwise: str) -> None:
    """Fail the case, with the message `otherwise`, unless `holds` is true."""
    if not holds:
        raise NonconformingError(otherwise)


@dataclass(frozen=True)
class Trial:
    """One run of a case: on one API, whole or streamed, with one client."""

    client: Client
    upstream: ScriptedUpstream
    api: Api
    streamed: bool
    model: str = "scripted"
    may_refuse_calls: bool = False
    """The policy is the user's, and may refuse a tool call in place of redacting it."""

    def run(self, script: Script | Answer, body: Json | None = None, **options: Any) -> Seen:
        """Have the upstream follow the script, send the request, and return what came back."""
        self.upstream.play(script if isinstance(script, Script) else Script(script))
        body = (body or request(self.api, PLAIN)) | {"model": self.model}
        if self.streamed and self.api in ("chat", "completions"):
            body["stream_options"] = {"include_usage": True}
        return self.client.ask(Ask(self.api, body, self.streamed, **options))

    def expect_blocked(self, seen: Seen, upstream_calls: int = 1, banned: str = MARKER[:5]) -> None:
        """Expect one refusal, no trace of `banned`, and this many calls to the upstream."""
        expect(banned not in seen.everything(), "the blocked text reached the client")
        expect(seen.refusals() == 1 or seen.blocked_by_error(), f"no refusal (HTTP {seen.status})")
        calls = len(self.upstream.received)
        expect(calls == upstream_calls, f"{calls} upstream calls, not {upstream_calls}")

    def expect_delivered(self, seen: Seen, text: str) -> None:
        """Expect exactly this text, with no refusal and no trace of the address."""
        expect(EMAIL[:5] not in seen.everything(), "the address reached the client")
        expect(seen.status == 200 and not seen.refusals(), f"not delivered (HTTP {seen.status})")
        expect(seen.text() == text, "the text was changed where it should not be")


@dataclass(frozen=True)
class Case:
    """A row of the matrix: a check, and the APIs and modes (streamed or not) to run it in."""

    name: str
    check: Callable[[Trial], None]
    apis: tuple[Api, ...] = tuple(PATHS)
    modes: tuple[bool, ...] = (False, True)
