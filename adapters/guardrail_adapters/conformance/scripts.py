"""What the scripted upstream says, in each API's own shapes, whole and streamed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]
Api = Literal["chat", "completions", "responses", "anthropic"]

PATHS: dict[Api, str] = {
    "chat": "/chat/completions",
    "completions": "/completions",
    "responses": "/responses",
    "anthropic": "/messages",
}
INPUT_TOKENS = 11
OUTPUT_TOKENS = 7
_NAMED = {"id": "scripted_1", "model": "scripted"}


@dataclass(frozen=True)
class Answer:
    """What the scripted model says, apart from any API's shape."""

    texts: tuple[str, ...] = ("Here you are.",)
    """One for each choice."""
    reasoning: str | None = None
    tool_arguments: tuple[str, ...] = ()
    unknown_field: str | None = None
    unknown_event: str | None = None
    logprobs: bool = False
    fragment: int = 3
    """Characters in each streamed piece."""
    unknown_key: str = "note"

    def pieces(self, text: str) -> list[str]:
        """The text, cut up as it is streamed."""
        return [text[i : i + self.fragment] for i in range(0, len(text), self.fragment)]

    def tokens(self, text: str) -> list[Json]:
        """The text's log probabilities, if the answer has them."""
        spelled = self.pieces(text) if self.logprobs else []
        return [
            {"token": token, "logprob": -0.5, "bytes": [], "top_logprobs": []} for token in spelled
        ]

    @property
    def novelty(self) -> Json:
        """A field that no API defines, to add to a body."""
        return {"novelty": {self.unknown_key: self.unknown_field}} if self.unknown_field else {}


def whole(api: Api, answer: Answer) -> Json:
    """The answer as the body of a whole response."""
    if api in ("chat", "completions"):
        return _chat(api, answer)
    if api == "responses":
        return _response(answer)
    return _message(answer)


def events(api: Api, answer: Answer) -> list[Json | str]:
    """The answer as the events of a stream."""
    listed: list[Json | str] = []
    if api in ("chat", "completions"):
        listed += [*_chat_chunks(api, answer), "[DONE]"]
    else:
        listed += _response_events(answer) if api == "responses" else _message_events(answer)
    if answer.unknown_event:
        kind: Json = (
            {"choices": [], **_NAMED} if api in ("chat", "completions") else {"type": "novel"}
        )
        listed.insert(len(listed) - 2, {**kind, "payload": answer.unknown_event})
    return listed


def on_the_wire(event: Json | str) -> bytes:
    """The bytes of one server-sent event."""
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


def _tool_call(index: int, arguments: str) -> Json:
    function = {"name": "send", "arguments": arguments}
    return {"id": f"call_{index}", "type": "function", "function": function}


def _chat(api: Api, answer: Answer) -> Json:
    choices = []
    for index, text in enumerate(answer.texts):
        message: Json = {
            "role": "assistant",
            "content": text,
            "reasoning_content": answer.reasoning,
        }
        if answer.tool_arguments:
            message["tool_calls"] = [_tool_call(*each) for each in enumerate(answer.tool_arguments)]
        said = {"message": message} if api == "chat" else {"text": text}
        choices.append(
            {"index": index, **said, **_logprobs(api, answer, text), "finish_reason": "stop"}
        )
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 18}
    kind = "chat.completion" if api == "chat" else "text_completion"
    return {
        **_NAMED,
        "object": kind,
        "created": 1,
        "choices": choices,
        "usage": usage,
        **answer.novelty,
    }


def _logprobs(api: Api, answer: Answer, text: str) -> Json:
    spelled = {"content": answer.tokens(text)} if api == "chat" else {"tokens": answer.pieces(text)}
    return {"logprobs": spelled if answer.logprobs else None}


def _chat_chunks(api: Api, answer: Answer) -> Iterator[Json]:
    envelope = {
        **_NAMED,
        "created": 1,
        "object": "chat.completion.chunk" if api == "chat" else "text_completion",
    }

    def chunk(index: int, delta: Json, finish: str | None = None) -> Json:
        text = delta.get("content", "")
        said = {"delta": delta} if api == "chat" else {"text": text}
        choice = {"index": index, **said, **_logprobs(api, answer, text), "finish_reason": finish}
        return {**envelope, "choices": [choice]}

    choices = range(len(answer.texts))
    for index in choices:
        yield chunk(index, {"role": "assistant", "content": ""})
    for piece in answer.pieces(answer.reasoning or ""):
        yield chunk(0, {"reasoning_content": piece})
    for index, piece in _interleaved(answer, answer.texts):
        yield chunk(index, {"content": piece})
    for index in range(len(answer.tool_arguments)):
        yield chunk(0, {"tool_calls": [{"index": index, **_tool_call(index, "")}]})
    for index, piece in _interleaved(answer, answer.tool_arguments):
        yield chunk(0, {"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield from (chunk(index, {}, "stop") | answer.novelty for index in choices)
    yield {**envelope, "choices": [], "usage": _chat(api, answer)["usage"]}


def _interleaved(answer: Answer, texts: tuple[str, ...]) -> list[tuple[int, str]]:
    """The first piece of each text, then the second of each, and so on, with the text's index."""
    numbered = []
    for index, text in enumerate(texts):
        for turn, piece in enumerate(answer.pieces(text)):
            numbered.append((turn, index, piece))
    return [(index, piece) for _, index, piece in sorted(numbered)]


def _response(answer: Answer) -> Json:
    text = answer.texts[0]
    done = {"status": "completed"}
    output: list[Json] = []
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        output.append({"type": "reasoning", "id": "rs_1", "summary": summary})
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": answer.tokens(text)}
    output.append(
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [part], **done}
    )
    for index, arguments in enumerate(answer.tool_arguments):
        call = {"call_id": f"call_{index}", "name": "send", "arguments": arguments}
        output.append({"type": "function_call", "id": f"fc_{index}", **call, **done})
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": 18}
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "created_at": 1}
    return {
        **_NAMED,
        "object": "response",
        **settings,
        **done,
        "output": output,
        "usage": usage,
        **answer.novelty,
    }


def _response_events(answer: Answer) -> Iterator[Json]:
    final = _response(answer)
    opening = {key: value for key, value in final.items() if key != "novelty"}
    steps: list[tuple[str, Json]] = [
        ("created", {"response": opening | {"status": "in_progress", "output": [], "usage": None}})
    ]
    for index, item in enumerate(final["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        holder = {"reasoning": "summary", "message": "content"}.get(item["type"])
        empty: Json = {holder: []} if holder else {"arguments": ""}
        steps.append(("output_item.added", {"output_index": index, "item": item | empty}))
        if holder is None:
            family = "function_call_arguments"
            whole_text = item["arguments"]
            for piece in answer.pieces(whole_text):
                steps.append((f"{family}.delta", at | {"delta": piece}))
            steps.append((f"{family}.done", at | {"arguments": whole_text}))
        else:
            part = item[holder][0]
            at = at | {f"{holder}_index": 0}
            family = "output_text" if holder == "content" else "reasoning_summary_text"
            frame = "content_part" if holder == "content" else "reasoning_summary_part"
            steps.append((f"{frame}.added", at | {"part": part | {"text": "", "logprobs": []}}))
            for piece in answer.pieces(part["text"]):
                steps.append(
                    (f"{family}.delta", at | {"delta": piece, "logprobs": answer.tokens(piece)})
                )
            steps.append(
                (
                    f"{family}.done",
                    at | {"text": part["text"], "logprobs": answer.tokens(part["text"])},
                )
            )
            steps.append((f"{frame}.done", at | {"part": part}))
        steps.append(("output_item.done", {"output_index": index, "item": item}))
    steps.append(("completed", {"response": final}))
    for number, (step, fields) in enumerate(steps):
        yield {"type": f"response.{step}", "sequence_number": number, **fields}


def _message(answer: Answer) -> Json:
    content: list[Json] = []
    if answer.reasoning:
        content.append({"type": "thinking", "thinking": answer.reasoning, "signature": "c2lnbmVk"})
    content.append({"type": "text", "text": answer.texts[0]})
    for index, arguments in enumerate(answer.tool_arguments):
        content.append(
            {
                "type": "tool_use",
                "id": f"call_{index}",
                "name": "send",
                "input": json.loads(arguments),
            }
        )
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    shell = {
        "type": "message",
        "role": "assistant",
        "stop_reason": "end_turn",
        "stop_sequence": None,
    }
    return {**_NAMED, **shell, "content": content, "usage": usage, **answer.novelty}


def _message_events(answer: Answer) -> Iterator[Json]:
    final = _message(answer)
    arguments = iter(answer.tool_arguments)
    opening = {key: value for key, value in final.items() if key != "novelty"}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    yield {
        "type": "message_start",
        "message": opening | {"content": [], "stop_reason": None, "usage": usage},
    }
    for index, block in enumerate(final["content"]):
        kind = block["type"]
        if kind == "tool_use":
            empty: Json = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": piece}
                for piece in answer.pieces(next(arguments))
            ]
        else:
            empty = {key: "" for key in (kind, "signature") if key in block}
            deltas = [
                {"type": f"{kind}_delta", kind: piece} for piece in answer.pieces(block[kind])
            ]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    yield {
        "type": "message_delta",
        "delta": stop,
        "usage": {"output_tokens": OUTPUT_TOKENS},
        **answer.novelty,
    }
    yield {"type": "message_stop"}
