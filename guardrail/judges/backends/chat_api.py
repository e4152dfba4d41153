"""What the HTTP and LiteLLM backends share: the chat API's request, reply and errors."""

import json
import math
import re
import time
from abc import abstractmethod
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from guardrail.config.judges import JudgeConfig
from guardrail.judges.backends.base import (
    Backend,
    JudgeError,
    JudgeReply,
    OutageError,
    TransportError,
)
from guardrail.judges.formats.base import Prompt

Json = dict[str, Any]

_RETRIED_STATUSES = frozenset([408, 429, 500, 502, 503, 504, 529])
_FINISHED = (None, "stop", "eos", "eos_token", "end_turn", "stop_sequence")
_EXTRAS = frozenset(["structured_outputs", "logprobs"])
_DISPENSABLE = (*sorted(_EXTRAS), "temperature", "max_tokens", "max_completion_tokens")
_ROOM_TO_REASON = 4_096
_ABOUT_LENGTH = re.compile(r"context (length|window|size)|too long", re.IGNORECASE)


class RejectedError(JudgeError):
    """The server refused the request itself. `detail` is only searched, and never passed on."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code)
        self.detail = detail


class ChatApi(Backend):
    """A backend that speaks OpenAI's chat API.

    It sends every optional parameter that would help, and drops those that the server refuses.
    """

    def __init__(self, config: JudgeConfig) -> None:
        self.config = config
        self._refused: frozenset[str] = frozenset()

    @abstractmethod
    async def send(self, request: Json) -> tuple[Any, float | None]:
        """Send one request, and return the completion with its price if that is known."""

    async def complete(self, prompt: Prompt) -> JudgeReply:
        refused = self._refused
        while True:
            request = self._request(prompt, refused)
            try:
                completion, usd = await self.send(request)
            except RejectedError as error:
                if _ABOUT_LENGTH.search(error.detail):
                    raise JudgeError("too_long") from None
                sent = [name for name in _DISPENSABLE if name in request and name not in refused]
                named = [name for name in sent if name in error.detail]
                # Drop the first parameter that the error names, or else every optional extra.
                blamed = named[:1] or _EXTRAS.intersection(sent)
                if not blamed:
                    raise JudgeError(str(error)) from None
                refused = refused.union(blamed)
            else:
                self._refused = refused  # kept only once it has been seen to help
                return _read(completion, prompt, usd)

    def _request(self, prompt: Prompt, refused: frozenset[str]) -> Json:
        own = self.config.max_tokens
        wanted: Json = {"temperature": 0, "max_tokens": own or prompt.max_tokens}
        if "max_tokens" in refused:  # a reasoning model, whose thoughts count towards the limit
            wanted["max_completion_tokens"] = own or _ROOM_TO_REASON
        if prompt.choices:
            wanted["structured_outputs"] = {"choice": list(prompt.choices)}
        if prompt.labels and "logprobs" not in refused:
            wanted |= {"logprobs": True, "top_logprobs": 10}
        if prompt.template_arguments:
            wanted["chat_template_kwargs"] = dict(prompt.template_arguments)
        request = {name: value for name, value in wanted.items() if name not in refused}
        request |= {"model": self.config.model, "messages": prompt.messages, "stream": False}
        request |= self.config.options
        return {name: value for name, value in request.items() if value is not None}


def status_error(status: int, headers: Mapping[str, str], detail: str) -> JudgeError:
    """The error for an HTTP status. Its type says whether the call is tried again."""
    code = f"http_{status}"
    if status in _RETRIED_STATUSES:
        return TransportError(code, _retry_after(headers.get("retry-after")))
    if status in (400, 422):
        return RejectedError(code, detail)
    return JudgeError("too_long") if status == 413 else OutageError(code)


def _retry_after(value: str | None) -> float | None:
    if value is None:
        return None
    try:
        if value[:1].isdigit():
            return float(value)
        return parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None


def _read(completion: Any, prompt: Prompt, usd: float | None) -> JudgeReply:
    try:
        completion = json.loads(completion) if isinstance(completion, bytes) else completion
        choice = completion["choices"][0]
        usage = completion.get("usage") or {}
        content = choice["message"].get("content") or ""
        return JudgeReply(
            text=content if isinstance(content, str) else "".join(p["text"] for p in content),
            finished=choice.get("finish_reason") in _FINISHED,
            input_tokens=_count(usage.get("prompt_tokens")),
            output_tokens=_count(usage.get("completion_tokens")),
            chance_of_harm=_chance_of_harm(choice, prompt),
            usd=usd,
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise JudgeError("bad_response") from None


def _chance_of_harm(choice: Json, prompt: Prompt) -> float | None:
    """Read at the token that follows the lead. It only informs, so any doubt gives None."""
    lead = "".join(prompt.lead.split())
    before = ""
    try:
        for step in choice["logprobs"]["content"]:
            if step["token"].strip() and before == lead:
                if prompt.chance_of_harm({step["token"]: 1}) is None:
                    return None
                tops = step["top_logprobs"]
                return prompt.chance_of_harm(
                    {t["token"]: math.exp(min(0, t["logprob"])) for t in tops}
                )
            before += "".join(step["token"].split())
    except (LookupError, TypeError, AttributeError):
        pass
    return None


def _count(value: Any) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**40 else 0
