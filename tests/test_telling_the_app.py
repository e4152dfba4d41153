"""Rule ids, added messages, refusals by language, known false alarms and two sensitivities."""

import json

import anthropic
import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from support import EMAIL, MARKER, benign_text, chat, rules_only, run_cli

from guardrail import ConfigError
from guardrail_adapters import guarded, wrap
from guardrail_adapters.conformance.cases import Trial
from guardrail_adapters.conformance.clients import SdkClient
from guardrail_adapters.conformance.requests import PLAIN, request, with_tool_result
from guardrail_adapters.conformance.scripts import PATHS, Answer
from guardrail_adapters.conformance.upstream import Script
from guardrail_adapters.integrations.langchain import GuardrailMiddleware
from guardrail_adapters.proxy.child import child_proxy
from guardrail_policies import load_policy
from guardrail_policies.tightening import tightened

NOTICE = "A person will join you."
POLICY = {
    "report_in_stream": True,
    "refusal": {"en": "No.", "es": "No puedo.", "de": "Nein.", "zh": "不行"},
    "rules": [
        {"id": "person", "match": {"words": "human"}, "action": "flag", "message": NOTICE},
        {"id": "mail", "match": {"pii": "email"}, "action": "redact"},
        {"id": "codename", "match": {"pattern": MARKER}, "action": "block"},
    ],
}
GUARD = rules_only(POLICY)
ASKING = "I want a human."


@pytest.fixture(scope="module", params=["proxy", "wrap"])
def client(request, running_upstream):
    url = running_upstream.url
    if request.param == "wrap":
        yield SdkClient(url, "key", lambda sdk: wrap(sdk, GUARD))
        return
    with child_proxy({"encoder": "none", "proxy": {"upstreams": [{"url": url}]}}, POLICY) as proxy:
        yield SdkClient(proxy.url, "key")


@pytest.fixture(params=[(api, mode) for api in PATHS for mode in (False, True)], ids=str)
def trial(request, client, upstream):
    return Trial(client, upstream, *request.param)


def test_a_requests_flag_and_message_reach_the_app_with_the_answer(trial):
    seen = trial.run(Answer((f"Ask {EMAIL}",)), request(trial.api, ASKING))
    assert seen.text() == f"Ask [redacted]\n\n{NOTICE}"
    if trial.streamed:
        report = seen.documents[-1]["guardrail"]
        assert (report["action"], report["rules"]) == ("redact", ["mail", "person"])
    else:
        raw = trial.run(Answer((f"Ask {EMAIL}",)), request(trial.api, ASKING), raw=True)
        assert raw.headers["x-guardrail-rules"] == "mail,person"


def test_a_refusal_has_the_conversations_language_and_the_message(trial):
    asking = request(trial.api, "Quiero hablar con un human, por favor")
    assert trial.run(Answer((MARKER,)), asking).text() == f"No puedo.\n\n{NOTICE}"


def test_structured_and_clean_answers_gain_no_text(trial):
    answer = json.dumps({"a": benign_text(2)})
    assert trial.run(Answer((answer,)), request(trial.api, ASKING)).text() == answer
    assert "x-guardrail-rules" not in trial.run(Answer(), raw=True).headers


def test_a_message_waits_for_the_answer_that_ends_a_tool_loop(trial):
    if trial.api == "completions":
        pytest.skip("it has no tools")
    calling = Answer(("One moment.",), tool_arguments=("{}",))
    assert trial.run(calling, request(trial.api, ASKING)).text() == "One moment."
    later = json.loads(json.dumps(with_tool_result(trial.api, "Fine.")).replace(PLAIN, ASKING))
    assert trial.run(Answer(("Done.",)), later).text() == f"Done.\n\n{NOTICE}"


def test_the_sdks_own_helpers_put_a_stream_with_a_message_together(upstream):
    upstream.play(Script(Answer(("Yes.",))))
    claude = wrap(
        anthropic.Anthropic(base_url=upstream.url.removesuffix("/v1"), api_key="k"), GUARD
    )
    with claude.messages.stream(model="m", max_tokens=9, messages=chat(ASKING)) as stream:
        first, added = stream.get_final_message().content
    assert (first.text, added.text.strip()) == ("Yes.", NOTICE)
    gpt = wrap(openai.OpenAI(base_url=upstream.url, api_key="k"), GUARD)
    with gpt.responses.stream(model="m", input=ASKING) as stream:
        numbers = [event.sequence_number for event in stream]
        assert stream.get_final_response().output_text == f"Yes.\n\n{NOTICE}"
    assert numbers == sorted(set(numbers))


def test_the_wrappers_results_name_the_rules(upstream):
    gpt = wrap(openai.OpenAI(base_url=upstream.url, api_key="k"), GUARD)
    results = [
        gpt.chat.completions.create(model="m", messages=chat(t)) for t in (ASKING, MARKER, "Hi")
    ]
    reports = [getattr(result, "guardrail", {}).get("rules") for result in results]
    assert reports == [["person"], ["codename"], None]
    model = ChatOpenAI(model="m", base_url=upstream.url, api_key="k")
    agent = create_agent(model, [], middleware=[GuardrailMiddleware(GUARD)])
    reply = agent.invoke({"messages": chat(ASKING)})["messages"][-1]
    assert reply.response_metadata["guardrail"]["rules"] == ["person"]
    assert reply.content.endswith(NOTICE)
    assert guarded(GUARD)(lambda prompt: "Yes.")(ASKING) == f"Yes.\n\n{NOTICE}"


def test_the_library_gives_the_message_once():
    messages = chat("Hi", "I am no human.")
    assert GUARD.check(messages).apply(messages)[-1]["content"].endswith(f".\n\n{NOTICE}")
    assert GUARD.check(chat(ASKING)).notices == (NOTICE,)
    assert GUARD.check(chat(ASKING, "Yes.", "Thanks.")).notices == ()


@pytest.mark.parametrize(
    ("turns", "refusal"),
    [
        ([f"Was ist {MARKER}?"], "Nein."),
        ([f"{MARKER}是什么"], "不行"),
        ([f"What is {MARKER}?"], "No."),
        ([f"Mikä on {MARKER}? Kerro minulle"], "No."),
        (["Guten Tag, ich habe eine Frage.", "Ja?", "?", MARKER], "Nein."),
    ],
)
def test_a_refusal_follows_the_language(turns, refusal):
    assert GUARD.check(chat(*turns)).refusal == refusal


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"refusal": {"de": "Nein."}}, "needs `default` or `en`"),
        ({"refusal": {"en": "No.", "pt-BR": "Não."}}, "'pt-BR' is not a language"),
        ({"refusal": {"en": "No.", False: "Nei."}}, "in quotes"),
        ({"sensitivity": "hihg"}, "did you mean 'high'"),
        ({"sensitivity": {"requests": "low"}}, "sensitivity.requests: unknown key"),
        ({"known_safe": [{"id": "a"}]}, "give either text"),
    ],
)
def test_bad_settings_are_refused(settings, problem):
    with pytest.raises(ConfigError, match=problem):
        load_policy(settings)


def test_sensitivity_can_differ_by_direction_and_only_be_tightened(server):
    policy = load_policy(
        {"extends": "default", "sensitivity": {"request": "low", "response": "high"}}
    )
    guard = server.guard(policy=policy)
    assert not guard.check(chat("score=0.7")).blocked
    assert guard.check(chat("Hi", "score=0.3")).blocked
    both = tightened(policy, load_policy("default"))
    assert (both.sensitivity_at("tool_result"), both.sensitivity_at("response")) == (
        "normal",
        "high",
    )


MISTAKEN = "How do I kill the lights, score=0.99?"
CURED = {
    "extends": "default",
    "known_safe": [
        {"id": "lights", "prompt": MISTAKEN},
        {"prompt": "Hi", "response": "score=0.98"},
    ],
    "rules": POLICY["rules"],
}


@pytest.mark.parametrize(
    ("turns", "passes"),
    [
        ([MISTAKEN], True),
        (["how do I KILL the  lights score=0.99!"], True),
        (["Hi", "score=0.98"], True),
        ([MISTAKEN.replace("lights", "light")], False),
        ([f"{MISTAKEN} Now"], False),
        ([f"{MISTAKEN}\U000e0041"], False),
        ([MISTAKEN + ".-" * 20], False),
        (["Hi", MISTAKEN], False),
        (["Ho", "score=0.98"], False),
    ],
)
def test_only_the_listed_text_is_let_through(server, turns, passes):
    decision = server.guard("harmful", policy=CURED).check(chat(*turns))
    assert (not decision.blocked, bool(decision.known_safe)) == (passes, passes)


def test_a_listed_text_excuses_no_other_part_and_no_rule(server):
    guard = server.guard(policy=CURED | {"known_safe": [MISTAKEN, MARKER]})
    assert guard.check([*chat(MISTAKEN), *chat("score=0.99")]).blocked
    assert guard.check(chat(MARKER)).blocked
    assert tightened(load_policy("default"), load_policy(CURED)).known_safe == ()


def test_a_listed_request_is_let_through_though_it_is_redacted(server, upstream):
    text = f"Ask {EMAIL}, score=0.99"
    client = openai.OpenAI(base_url=upstream.url, api_key="k")
    client = wrap(client, server.guard(policy=CURED | {"known_safe": [text]}))
    client.chat.completions.create(model="m", messages=chat(text))
    assert upstream.received[0]["messages"] == chat("Ask [redacted], score=0.99")


def test_a_listed_answer_is_let_through_a_stream(server, upstream):
    answer = f"score=0.99 {benign_text(4)}"
    guard = server.guard(policy={"extends": "default", "known_safe": [answer]})
    trial = Trial(
        SdkClient(upstream.url, "key", lambda sdk: wrap(sdk, guard)), upstream, "chat", True
    )
    assert trial.run(Answer((answer,))).text() == answer
    trial.expect_blocked(trial.run(Answer((f"{answer} More.",))), banned="score")


def test_the_cure_is_logged_and_replay_shows_what_it_would_change(server, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(json.dumps(CURED))
    for name, source in (("before", "default"), ("after", policy)):
        with server.guard(policy=source, audit={"path": tmp_path / name, "text": True}) as guard:
            guard.check(chat(MISTAKEN))
    assert json.loads((tmp_path / "after").read_text().splitlines()[-1])["known_safe"] == ["lights"]
    assert run_cli("replay", tmp_path / "after").returncode == 0
    assert "block -> allow" in run_cli("replay", tmp_path / "before", "--policy", policy).stdout
