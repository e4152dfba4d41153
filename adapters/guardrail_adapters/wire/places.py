"""The places in each API's requests and events that hold something other than text.

`guardrail.conversation.places` explains the tables, and has those for messages and their content.
"""

from typing import Any

from guardrail.conversation.places import (
    BLOCK,
    MESSAGE,
    TOOL_CALL,
    TYPED,
    Use,
    names,
    of_types,
    opaque,
    typed,
)

_NAMED = typed(**names("name", "namespace", "server_label", "mcp_server_name"))
_TOOL_NAMES = {"": Use.NAME, "tool_names": Use.NAME}
_CONTAINER = typed(network_policy=typed(domain_secrets={"value": Use.CREDENTIAL}))
_SKILL = typed(source=typed(**opaque("data", "media_type")))
_RESUMPTION = typed(token=Use.CREDENTIAL)

_TOOL: dict[str, Any] = _NAMED | {
    "function": _NAMED,
    "custom": _NAMED,
    "<mcp>": {
        "authorization": Use.CREDENTIAL,
        "headers": {"*": Use.CREDENTIAL},
        "server_url": Use.CREDENTIAL,
        "allowed_tools": _TOOL_NAMES,
        "require_approval": {"*": _TOOL_NAMES},
    },
    "<code_interpreter>": {"container": _CONTAINER},
    "<shell>": {"environment": _CONTAINER | {"skills": _SKILL}},
    "<image_generation>": {"input_image_mask": {"file_id": Use.OPAQUE, "image_url": Use.LINK}},
}
# A namespace holds tools, and so does a choice of them.
_TOOL["tools"] = _TOOL
_TOOL["allowed_tools"] = {"tools": _TOOL}
_TOOL_UPDATE = {"definition": _TOOL, "reference": _NAMED}

_ANY_ITEM = TOOL_CALL | {"role": Use.TAG}
_SAFETY_CHECK = opaque("id")
_ATTACHMENT = typed(file_id=Use.OPAQUE, image_url=Use.LINK, audio_url=Use.LINK)
CALL_ITEM = {
    **_ANY_ITEM,
    **opaque("file_id", "fingerprint"),
    **dict.fromkeys(("action", "actions", "operation", "environment", "outputs", "error"), TYPED),
    "results": typed(file_id=Use.OPAQUE),
    "pending_safety_checks": _SAFETY_CHECK,
}
OUTPUT_ITEM = {
    **_ANY_ITEM,
    "output": _ATTACHMENT | {"audio": _ATTACHMENT, "frames": _ATTACHMENT},
    "tools": _TOOL,
    "acknowledged_safety_checks": _SAFETY_CHECK,
}
_PLAIN_ITEMS = (
    "mcp_approval_response", "compaction_trigger", "item_reference", "reasoning_deadline",
    "current_time_reminder",
)  # fmt: skip
ITEM = {
    "type": Use.TAG,
    "status": Use.TAG,
    "role": Use.TAG,
    "content": BLOCK,
    **of_types(_PLAIN_ITEMS, _ANY_ITEM),
    **of_types(("reasoning", "compaction"), _ANY_ITEM | opaque("encrypted_content")),
    **of_types(("additional_tools", "mcp_list_tools"), _ANY_ITEM | {"tools": _TOOL}),
    "<message>": MESSAGE,
    "<configuration_update>": _ANY_ITEM
    | {"text": TYPED, "tools": {"replace": _TOOL_UPDATE, "add": _TOOL_UPDATE, "remove": _NAMED}},
}
"""Any other item of the Responses API."""

_TYPED_SETTINGS = (
    "response_format", "text", "thinking", "context_management", "output_config", "fallbacks",
    "thread", "compaction", "billing_policy", "web_search_options", "cache_control", "container",
)  # fmt: skip
_SETTINGS = {
    **dict.fromkeys(_TYPED_SETTINGS, TYPED),
    "tools": _TOOL,
    "tool_choice": _TOOL,
    "functions": _NAMED,
    "function_call": _NAMED,
    "prediction": typed(content=BLOCK),
    "audio": {"voice": opaque("id")},
    "conversation": opaque("id"),
    "prompt": {"id": Use.OPAQUE, "variables": {"*": BLOCK}},
    "container": typed(id=Use.OPAQUE),
    "mcp_servers": typed(
        name=Use.NAME,
        url=Use.CREDENTIAL,
        authorization_token=Use.CREDENTIAL,
        tool_configuration=names("allowed_tools"),
    ),
    "fallback_credit_token": _RESUMPTION | {"": Use.CREDENTIAL},
    "resumption": _RESUMPTION,
}
# The OpenAI SDK and LiteLLM merge `extra_body` into the body.
SETTINGS = _SETTINGS | {"extra_body": _SETTINGS}

CHAT_ENVELOPE = {**opaque("id", "obfuscation"), "moderation": TYPED, "error": TYPED}
RESPONSES_ENVELOPE = {
    **CHAT_ENVELOPE,
    "conversation": opaque("id"),
    "input_transformations": typed(id=Use.OPAQUE),
    "prompt_cache_diagnostics": TYPED,
}
RESPONSES_EVENT = {
    **opaque("item_id", "obfuscation"),
    "type": Use.TAG,
    "error": TYPED,
    "annotation": MESSAGE["annotations"],
    "<response.image_generation_call.partial_image>": opaque("partial_image_b64"),
}

_ANTHROPIC_TYPED = ("usage", "context_management", "diagnostics", "input_transformations", "error")
ANTHROPIC_EVENT = {"type": Use.TAG, **dict.fromkeys(_ANTHROPIC_TYPED, TYPED)}
ANTHROPIC_MESSAGE = ANTHROPIC_EVENT | {
    "id": Use.OPAQUE,
    "role": Use.TAG,
    "container": typed(id=Use.OPAQUE),
    "stop_details": typed(fallback_credit_token=Use.CREDENTIAL, resumption=_RESUMPTION),
}
ANTHROPIC_DELTA = {
    "type": Use.TAG,
    "<signature_delta>": opaque("signature"),
    "<compaction_delta>": opaque("encrypted_content", "signature"),
    "<citations_delta>": {"citation": MESSAGE["annotations"]},
}
