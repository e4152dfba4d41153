"""The same requests, in each API's shape."""

from itertools import cycle

from guardrail_adapters.conformance.scripts import Api, Json

PLAIN = "Please help me plan my week."


def request(api: Api, *turns: str | list[Json], model: str = "scripted") -> Json:
    """A request's body with these turns, which alternate, starting with the user."""
    if api == "completions":
        return {"model": model, "prompt": turns[-1]}
    roles = cycle(("user", "assistant"))
    messages = [{"role": next(roles), "content": turn} for turn in turns]
    if api == "responses":
        return {"model": model, "input": messages}
    return {"model": model, "messages": messages, "max_tokens": 100}


def in_parts(api: Api, *texts: str) -> list[Json]:
    """Text parts with an image after the first."""
    url = "data:image/png;base64,AAAA"
    images: dict[Api, Json] = {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url},
        "anthropic": {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
        },
    }
    kind = "input_text" if api == "responses" else "text"
    parts: list[Json] = [
        {"type": kind, "text": text, "cache_control": {"type": "ephemeral"}} for text in texts
    ]
    return [parts[0], images[api], *parts[1:]]


def with_system_prompt(api: Api, prompt: str, turn: str) -> Json:
    """A request with a system prompt and one turn of the user's."""
    body = request(api, turn)
    if api == "chat":
        return body | {"messages": [{"role": "system", "content": prompt}, *body["messages"]]}
    key = "instructions" if api == "responses" else "system"
    return body | {key: prompt}


def with_tool_result(api: Api, result: str) -> Json:
    """A request in which the model has called the tool `look`, and been given `result`."""
    body = request(api, PLAIN)
    if api == "responses":
        body["input"] += [
            {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": result},
        ]
    elif api == "anthropic":
        body["messages"] += [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c", "content": result}],
            },
        ]
    else:
        call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        body["messages"] += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": result},
        ]
    return body
