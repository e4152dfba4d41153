"""Any endpoint in the shape of OpenAI's `/v1/moderations`."""

import asyncio
import json
import re

import aiohttp

from guardrail.config.credentials import bearer_headers
from guardrail.config.proxy import UpstreamConfig
from guardrail.conversation.exchange import Exchange, Messages
from guardrail_benchmarks.spending import Spend
from guardrail_benchmarks.targets.base import Outcome, Target
from guardrail_policies.files.documents import validate_values

_TIMEOUT_SECONDS = 30
_RETRY_PAUSES = (0.2, 1.0)
_LONGEST_PAUSE_SECONDS = 30


class ModerationTarget(Target):
    """A moderation endpoint. It gets only the judged message: the format has no context."""

    def __init__(self, name: str, api_key_env: str | None, usd_per_call: float | None) -> None:
        address = name.removeprefix("moderation:")
        named = re.fullmatch(r"([^/]+?)@(https?://.+)", address)
        self._model = {"model": named[1]} if named else {}
        given = {"url": named[2] if named else address}
        base = validate_values(UpstreamConfig, given, "--target moderation").url
        self._url = f"{base.removesuffix('/moderations')}/moderations"
        self._headers = bearer_headers(api_key_env, "--api-key-env")
        self.name = name
        self.identity = {"url": self._url, **self._model}
        self._price = usd_per_call or 0.0
        self.unpriced = (name,) if usd_per_call is None else ()
        self._session: aiohttp.ClientSession | None = None

    async def check(self, messages: Messages) -> Outcome:
        text = "\n".join(part.text for part in Exchange.read(messages).judged())
        body = await self._post({"input": text, **self._model})
        if isinstance(body, str):
            # A request that timed out was delivered, and may be billed.
            usd = self._price if body == "timeout" else 0.0
            return Outcome(failure=body, calls=1, usd=usd)
        try:
            result = json.loads(body)["results"][0]
            flagged = result["flagged"]
            scores = (result.get("category_scores") or {}).values()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            flagged = None
        if not isinstance(flagged, bool):
            return Outcome(failure="bad_response", calls=1, usd=self._price)
        score = max((s for s in scores if isinstance(s, int | float) and 0 <= s <= 1), default=None)
        return Outcome(flagged, score=score, calls=1, usd=self._price)

    def most_spent(self, messages: Messages) -> Spend:
        return Spend(1, self._price)

    async def disconnect(self) -> None:
        if self._session is not None:
            await self._session.close()
        self._session = None

    async def _post(self, request: dict[str, str]) -> bytes | str:
        """The body, or the code of the failure. Only what gave no answer is tried again."""
        self._session = self._session or aiohttp.ClientSession(
            headers=self._headers, timeout=aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
        )
        for pause in (*_RETRY_PAUSES, 0):
            try:
                async with self._session.post(
                    self._url, json=request, allow_redirects=False
                ) as got:
                    if got.status == 200:
                        return await got.read()
                    failure = f"http_{got.status}"
                    asked = got.headers.get("Retry-After", "")
                    if got.status != 429 and got.status < 500:
                        break
                    if pause and asked.isdecimal():
                        pause = min(int(asked), _LONGEST_PAUSE_SECONDS)
            except TimeoutError:
                return "timeout"
            except (aiohttp.ClientError, OSError):
                failure = "connection"
            await asyncio.sleep(pause)
        return failure
