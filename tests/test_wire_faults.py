"""Faults that were mended for one way in, tried on the others."""

import asyncio
import json

import agents
import openai
import pytest
from support import EMAIL, MARKER, benign_text, chat, rules_only

from guardrail import InputError, InputTooLargeError
from guardrail.cascade.context import CallContext
from guardrail.conversation.exchange import MAX_VALUES
from guardrail.guard import cascade_of
from guardrail_adapters import guarded
from guardrail_adapters.conformance.scripts import Answer
from guardrail_adapters.conformance.upstream import Script
from guardrail_adapters.integrations.openai_agents import input_guardrail
from guardrail_adapters.proxy import checking
from guardrail_adapters.rows import records
from guardrail_adapters.rows.reader import RowFile
from guardrail_adapters.traffic.factory import begin_call
from guardrail_adapters.traffic.objects import ObjectStream
from guardrail_adapters.wire.routes import CHAT

GUARD = rules_only()
CUT_SHORT = f"{benign_text(6)} Ask {EMAIL[:8]}"


def check(body):
    return asyncio.run(checking.check(cascade_of(GUARD), CallContext(), body))


@pytest.mark.parametrize("key", ["messages", " Conversation"])
def test_too_many_values_in_a_string_of_messages_are_refused_unparsed(monkeypatch, key):
    assert check({key: json.dumps(chat(MARKER))}).headers["x-guardrail-action"] == "block"
    monkeypatch.setattr(records, "parse_json", None)
    with pytest.raises(InputTooLargeError, match="values"):
        check({key: "[" + "{}," * MAX_VALUES + "{}]"})


def test_an_error_among_parsed_chunks_withholds_the_tail():
    call = begin_call(cascade_of(GUARD), CHAT)
    call.assume({"messages": chat("hi")})
    error = {"error": {"message": "Failed."}}
    chunks = [{"choices": [{"delta": {"content": f"{word} "}}]} for word in CUT_SHORT.split()]
    sent = list(ObjectStream(call, dict, dict, lambda _: None).over([*chunks, error]))
    assert (sent[0], sent[-1]) == (chunks[0], error)
    assert "ada@" not in str(sent)


def test_a_guarded_generator_that_fails_withholds_the_tail():
    @guarded(GUARD)
    def answer(prompt):
        yield from (f"{word} " for word in CUT_SHORT.split())
        raise ConnectionError

    sent = []
    with pytest.raises(ConnectionError):
        sent.extend(answer("hi"))
    assert sent
    assert "ada@" not in "".join(sent)


def test_pairs_of_role_and_text_are_found_under_any_name():
    @guarded(GUARD)
    def answer(turns):
        return turns[0][1].upper()

    assert answer([("user", EMAIL)]) == "[REDACTED]"
    assert answer([("user", MARKER)]) == GUARD.policy.refusal


@pytest.mark.parametrize(("allowed", "expected"), [(["ask"], []), (["ask", "send"], ["Ada"])])
def test_the_tools_of_an_agent_that_is_used_as_a_tool_are_guarded(
    upstream, server, allowed, expected
):
    sent = []

    def send(to: str) -> str:
        sent.append(to)
        return "sent"

    def agent(name, url, tool):
        model = agents.OpenAIResponsesModel(name, openai.AsyncOpenAI(base_url=url, api_key="k"))
        return agents.Agent(name, model=model, tools=[tool], tool_use_behavior="stop_on_first_tool")

    agents.set_tracing_disabled(True)
    upstream.play(Script(Answer(tool_arguments=('{"to": "Ada"}',))))
    item = {"type": "function_call", "call_id": "c", "name": "ask", "arguments": '{"input": "hi"}'}
    server.script["outer"] = {"id": "r", "object": "response", "output": [item]}
    inner = agent("inner", upstream.url, agents.function_tool(send))
    outer = agent("outer", server.url, inner.as_tool("ask", "Asks another agent."))
    outer.input_guardrails = [input_guardrail(rules_only({"allowed_tools": allowed}))]
    asyncio.run(agents.Runner.run(outer, "hi"))
    assert (len(upstream.received), sent) == (1, expected)


def read_csv(folder, content):
    (folder / "rows.csv").write_text(content)
    return list(RowFile(folder / "rows.csv"))


@pytest.mark.parametrize(
    "content",
    [
        "role,text\nuser,hi\nassistant,hello",
        "Export;;\nid;Text;Role\n1;hi;User\n2;hello; assistant",
    ],
)
def test_a_csv_of_roles_and_texts_has_one_message_a_row(tmp_path, content):
    expected = [[message] for message in chat("hi", "hello")]
    assert [row.messages for row in read_csv(tmp_path, content)] == expected


def test_a_prompt_column_is_read_in_place_of_role_and_text(tmp_path):
    assert read_csv(tmp_path, "role,text,prompt\nadmin,note,hi")[0].messages == chat("hi")


def test_what_is_wrong_with_a_csv_of_roles_and_texts_is_named(tmp_path):
    rows = read_csv(tmp_path, "role,text\nuser,\n,hi")
    assert [row.error for row in rows] == ["the row has no text", "the row has no role"]
    with pytest.raises(InputError, match="two columns are named 'text'"):
        read_csv(tmp_path, "role,text,text\nuser,a,b")
    with pytest.raises(InputError, match="--prompt-column"):
        read_csv(tmp_path, "id,role,body\n1,user,a\n2,assistant,b")
