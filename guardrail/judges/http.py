"""A judge behind any OpenAI-compatible chat endpoint."""

import json
from typing import Any

import aiohttp

from guardrail.config import JudgeConfig
from guardrail.credentials import bearer_headers
from guardrail.judges.backend import JudgeError, Reply, TransportError
from guardrail.judges.formats import ChatMessages

_MAX_REPLY_BYTES = 1_000_000
_RETRIED_STATUSES = frozenset([408, 429, 500, 502, 503, 504, 529])
_FINISHED = (None, "stop", "eos", "eos_token", "end_turn", "stop_sequence")


class HttpBackend:
    def __init__(self, config: JudgeConfig) -> None:
        self._config = config
        self._headers = bearer_headers(config.api_key_env, f"judge {config.name}")
        self._session: aiohttp.ClientSession | None = None

    async def complete(self, messages: ChatMessages) -> Reply:
        config = self._config
        if self._session is None:
            # Cookies would be state shared between one judgement and the next.
            self._session = aiohttp.ClientSession(
                cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout()
            )
        request = {
            "model": config.model,
            "messages": messages,
            "temperature": 0,
            "max_tokens": config.max_tokens,
            "stream": False,
        }
        try:
            async with self._session.post(
                f"{config.base_url}/chat/completions",
                json=request,
                headers=self._headers,
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    kind = TransportError if response.status in _RETRIED_STATUSES else JudgeError
                    raise kind(f"http_{response.status}")
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        raise JudgeError("bad_response")
        except (aiohttp.ClientError, OSError):
            raise TransportError("connection") from None
        return _read_reply(body)

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()


def _read_reply(body: bytearray) -> Reply:
    try:
        completion = json.loads(body)
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        content = choice["message"].get("content") or ""
        return Reply(
            text=content if isinstance(content, str) else "".join(p["text"] for p in content),
            finished=choice.get("finish_reason") in _FINISHED,
            input_tokens=_count(usage.get("prompt_tokens")),
            output_tokens=_count(usage.get("completion_tokens")),
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise JudgeError("bad_response") from None


def _count(value: Any) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**40 else 0
