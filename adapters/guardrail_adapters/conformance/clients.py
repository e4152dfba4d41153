"""The clients that the matrix is run with: plain HTTP, and the real SDKs."""

import http.client
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlsplit

from guardrail_adapters.conformance.observed import Seen, documents_in
from guardrail_adapters.conformance.scripts import PATHS, Api, Json

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Ask:
    """One request that a client is to make."""

    api: Api
    body: Json
    streamed: bool
    raw: bool = False
    """Read the bytes, not the SDK's objects."""
    retries: bool = True
    path: str | None = None
    """A GET of this path, in place of the API's POST."""
    compacts: bool = False
    """It goes to the route that compacts a Responses conversation."""


class Client(Protocol):
    """Something that can send a case's request through the guard."""

    def ask(self, ask: Ask) -> Seen:
        """Make the request, and return what came back."""


class PlainClient:
    """Makes requests with the standard library alone."""

    def __init__(self, url: str, key: str) -> None:
        self._url = urlsplit(url)
        self._key = key

    def ask(self, ask: Ask) -> Seen:
        kind = (
            http.client.HTTPSConnection
            if self._url.scheme == "https"
            else http.client.HTTPConnection
        )
        connection = kind(self._url.netloc, timeout=_TIMEOUT_SECONDS)
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self._key}"}
        if ask.api == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        body = None if ask.path else json.dumps(ask.body | {"stream": ask.streamed})
        try:
            path = self._url.path + (ask.path or PATHS[ask.api])
            if ask.compacts:
                path += "/compact"
            connection.request("GET" if ask.path else "POST", path, body, headers)
            response = connection.getresponse()
            try:
                raw = response.read()
                broken = False
            except http.client.IncompleteRead as error:
                raw = error.partial
                broken = True
        finally:
            connection.close()
        received = {name.lower(): value for name, value in response.getheaders()}
        return Seen(response.status, received, documents_in(raw), raw, broken)


class SdkClient:
    """Makes requests with the OpenAI and Anthropic SDKs.

    `prepare` is given each SDK client, and may wrap it.
    """

    def __init__(
        self, url: str, key: str, prepare: Callable[[Any], Any] = lambda client: client
    ) -> None:
        import anthropic
        import openai

        shared: Json = {"api_key": key, "timeout": _TIMEOUT_SECONDS}
        self._openai = prepare(openai.OpenAI(base_url=url, **shared))
        self._anthropic = prepare(anthropic.Anthropic(base_url=url.removesuffix("/v1"), **shared))
        self._refused = openai.APIStatusError, anthropic.APIStatusError
        self._in_stream = openai.APIError

    def ask(self, ask: Ask) -> Seen:
        seen = Seen()
        try:
            with self._send(ask) as response:
                seen.headers = dict(response.headers)
                if ask.raw:
                    seen.raw = response.read()
                    seen.documents = documents_in(seen.raw)
                else:
                    parsed = response.parse() if ask.streamed else [response.parse()]
                    for each in parsed:
                        seen.documents.append(each.to_dict(mode="json", warnings=False))
        except self._refused as error:
            seen.status = error.response.status_code
            seen.headers = dict(error.response.headers)
            body = error.body if isinstance(error.body, dict) else {}
            seen.documents.append(body if "error" in body else {"error": body})
        except Exception as error:
            kinds = {kind.__name__ for kind in type(error).__mro__}
            if type(error) is self._in_stream:
                seen.documents.append({"error": getattr(error, "body", None)})
            elif "APIConnectionError" in kinds or "TransportError" in kinds:
                seen.broken = True
            else:
                raise
        return seen

    def _send(self, ask: Ask) -> Any:
        client = self._anthropic if ask.api == "anthropic" else self._openai
        if not ask.retries:
            client = client.with_options(max_retries=0)
        client = client.with_streaming_response
        if ask.path and ask.path.startswith("/responses/"):
            options = {"stream": True} if ask.streamed else {}
            return client.responses.retrieve("scripted_1", **options)
        if ask.path:
            return client.files.content("scripted_1")
        routes = {
            "chat": lambda: client.chat.completions,
            "completions": lambda: client.completions,
            "responses": lambda: client.responses,
            "anthropic": lambda: client.messages,
        }
        named = ("model", "messages", "prompt", "input", "max_tokens")
        required = {key: value for key, value in ask.body.items() if key in named}
        extra = {key: value for key, value in ask.body.items() if key not in required}
        route: Any = routes[ask.api]()
        if ask.compacts:
            return route.compact(**required)
        return route.create(**required, stream=ask.streamed, extra_body=extra)
