"""A judge behind any OpenAI-compatible chat endpoint."""

import aiohttp

from guardrail.config.credentials import bearer_headers
from guardrail.config.judges import JudgeConfig
from guardrail.judges.backends.base import JudgeError, TransportError
from guardrail.judges.backends.chat_api import ChatApi, Json, status_error

_MAX_REPLY_BYTES = 16_000_000


class HttpBackend(ChatApi):
    """Posts each prompt to `/chat/completions` under the judge's `base_url`."""

    def __init__(self, config: JudgeConfig) -> None:
        super().__init__(config)
        self._headers = bearer_headers(config.api_key_env, f"judge {config.name}")
        self._session: aiohttp.ClientSession | None = None

    async def send(self, request: Json) -> tuple[bytes, None]:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                # Cookies would be state shared between one judgement and the next.
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
            )
        url = f"{self.config.base_url}/chat/completions"
        body = bytearray()
        try:
            async with self._session.post(
                url, json=request, headers=self._headers, allow_redirects=False
            ) as response:
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        raise JudgeError("bad_response")
        except (aiohttp.ClientError, OSError):
            raise TransportError("connection") from None
        if response.status != 200:
            raise status_error(response.status, response.headers, body.decode(errors="replace"))
        return bytes(body), None

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()

    def after_fork(self) -> None:
        # Kept, because collecting it would close sockets that the parent still uses.
        self._parents = self._session
        self._session = None
