"""Where a request goes, and with which headers."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from multidict import CIMultiDict
from yarl import URL

from guardrail.config.credentials import read_key
from guardrail.config.proxy import UpstreamConfig
from guardrail_adapters.traffic import report
from guardrail_adapters.wire.routes import without_prefix

_HOP_BY_HOP = frozenset([
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection",
    "te", "trailer", "transfer-encoding", "upgrade", "content-length", "content-encoding",
])  # fmt: skip
# A gateway upstream could take a destination or another method from some of these.
_NOT_FORWARDED = _HOP_BY_HOP | {
    "host", "accept-encoding", "expect", "cookie", "range", "forwarded", "x-forwarded-host",
    "x-http-method-override", "x-original-url", "x-rewrite-url",
    "x-guardrail-policy", "x-guardrail-requests-per-minute", "x-guardrail-judge-calls",
    "x-guardrail-judge-usd", "x-guardrail-context",
}  # fmt: skip
_NOT_RETURNED = _HOP_BY_HOP | {
    "alt-svc", "content-md5", "date", "digest", "etag", "server", "set-cookie",
    *report.HEADERS,
}  # fmt: skip
CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key")
_AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn")
_AZURE_PATHS = ("", "/openai", "/openai/v1")


class Upstream:
    """One API behind the proxy: the models that it serves, its URL and its key."""

    def __init__(self, config: UpstreamConfig) -> None:
        self.models = config.models
        self._base = config.url
        self._path = urlsplit(config.url).path
        self._host = urlsplit(config.url).hostname or ""
        owner = f"upstream {self._host}"
        self._key = read_key(config.api_key_env, owner) if config.api_key_env else None

    def serves(self, model: str) -> bool:
        """Whether one of its patterns matches this model's name."""
        return any(fnmatchcase(model, pattern) for pattern in self.models)

    def is_azure(self, asked: URL, sent: Mapping[str, str]) -> bool:
        """Whether to use Azure's paths and key header for this request.

        The host shows it or, since a gateway may stand in front, the way that the client speaks.
        """
        if self._path not in _AZURE_PATHS:
            return False
        speaks_azure = _is_dated(asked) or "api-key" in sent
        by_client = speaks_azure and (asked.raw_path.startswith("/openai/") or bool(self._path))
        return by_client or self._host.endswith(_AZURE_HOSTS)

    def url(self, asked: URL, anthropic: bool, azure: bool) -> URL:
        """Where to send a request that came to the proxy for the URL `asked`.

        Anthropic's base URL leaves `/v1` out, and OpenAI's has it in.
        """
        if azure:
            base_is_dated = self._path == "/openai" and "/openai/v1/" not in asked.raw_path
            dated = base_is_dated or _is_dated(asked)
            base = self._base.removesuffix(self._path) + ("/openai" if dated else "/openai/v1")
        elif self._path.endswith("/v1") or (self._path and not anthropic):
            base = self._base
        else:
            base = f"{self._base}/v1"
        url = base + without_prefix(asked.raw_path)
        query = asked.raw_query_string
        return URL(f"{url}?{query}" if query else url, encoded=True)

    def headers(
        self, sent: Mapping[str, str], ours: bool, anthropic: bool, azure: bool
    ) -> CIMultiDict[str]:
        """The client's headers that may go upstream, with the upstream's key if one is set.

        `ours` says that the client's credentials were for the proxy, and must stop here.
        """
        headers = _without(sent, _NOT_FORWARDED)
        if ours or self._key:
            for name in CREDENTIAL_HEADERS:
                headers.popall(name, None)
        if self._key and anthropic:
            headers["x-api-key"] = self._key
        elif self._key and azure and not self._key.startswith("eyJ"):  # else it is an Entra token
            headers["api-key"] = self._key
        elif self._key:
            headers["authorization"] = f"Bearer {self._key}"
        return headers


def _is_dated(asked: URL) -> bool:
    """Whether it is a route of Azure's dated API, which has no `/v1`."""
    if without_prefix(asked.raw_path).startswith("/deployments/"):
        return True
    return "api-version" in asked.query and "/v1/" not in asked.raw_path


def choose(upstreams: Sequence[Upstream], model: object) -> Upstream | None:
    """The first upstream that serves this model, or None."""
    return next((upstream for upstream in upstreams if upstream.serves(str(model or ""))), None)


def returned_headers(received: Mapping[str, str]) -> CIMultiDict[str]:
    """The upstream's headers that may go back to the client."""
    return _without(received, _NOT_RETURNED)


def _without(headers: Mapping[str, str], dropped: frozenset[str]) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value) for name, value in headers.items() if name.lower() not in dropped
    )
