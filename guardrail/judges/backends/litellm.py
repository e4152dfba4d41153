"""A judge at any provider that LiteLLM knows, with LiteLLM's prices."""

import os
from typing import Any

from guardrail.config.credentials import read_key
from guardrail.config.judges import JudgeConfig
from guardrail.judges.backends.base import TransportError
from guardrail.judges.backends.chat_api import ChatApi, Json, status_error

_SERVER_SPECIFIC = ("structured_outputs", "chat_template_kwargs")


class LiteLlmBackend(ChatApi):
    """Sends each prompt through LiteLLM, with its retries, cache and logging turned off."""

    def __init__(self, config: JudgeConfig) -> None:
        super().__init__(config)
        # Or the import fetches a price table from the network.
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        import litellm

        self._litellm: Any = litellm
        self._litellm.suppress_debug_info = True  # or each error prints to stdout
        key = read_key(config.api_key_env, f"judge {config.name}") if config.api_key_env else None
        # Retries and reuse are the panel's, and the host's loggers must not see the transcript.
        self._settings: Json = {
            "max_retries": 0,
            "num_retries": 0,
            "caching": False,
            "no-log": True,
        }
        self._settings |= {"drop_params": True, "api_key": key, "api_base": config.base_url}

    async def send(self, request: Json) -> tuple[Json, float | None]:
        named = {key: value for key, value in request.items() if key not in _SERVER_SPECIFIC}
        if self.config.model.startswith(("hosted_vllm/", "openai/")) and self.config.base_url:
            named["extra_body"] = {key: request[key] for key in _SERVER_SPECIFIC if key in request}
        try:
            response = await self._litellm.acompletion(**self._settings | named)
        except Exception as error:  # its errors derive from the OpenAI SDK's, and carry a status
            status = getattr(error, "status_code", None)
            if not isinstance(status, int):
                raise TransportError("connection") from None
            headers = getattr(error, "litellm_response_headers", None) or {}
            raise status_error(status, headers, str(error)) from None
        return response.model_dump(warnings=False), response._hidden_params.get("response_cost")
