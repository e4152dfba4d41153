"""The conformance matrix with the real SDKs, through every way in."""

import asyncio
import contextlib

import anthropic
import openai
import pytest
from support import MARKER_POLICY, free_port, rules_only, run_cli

from guardrail import Guard
from guardrail_adapters import wrap
from guardrail_adapters.conformance.cases import CASES, NonconformingError, Trial, matrix
from guardrail_adapters.conformance.clients import PlainClient, SdkClient
from guardrail_adapters.proxy.child import child_proxy


class Blocking:
    """Lets the synchronous matrix drive an async SDK client."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def _result(self, value):
        value = self._runner.run(_resolve(value)) if hasattr(value, "__await__") else value
        plain = isinstance(value, bytes) or hasattr(value, "to_dict") or hasattr(value, "items")
        return value if plain else Blocking(value, self._runner)

    def __getattr__(self, name):
        return self._result(getattr(self._target, name))

    def __call__(self, *arguments, **options):
        return self._result(self._target(*arguments, **options))

    def __enter__(self):
        return self._result(self._target.__aenter__())

    def __exit__(self, *failure):
        self._result(self._target.__aexit__(*failure))

    def __iter__(self):
        with contextlib.suppress(StopAsyncIteration):
            while True:
                yield self._result(anext(self._target))


async def _resolve(awaitable):
    return await awaitable


@pytest.fixture(
    scope="module",
    params=["proxy", "proxy, encoder", "proxy, hold, errors", "wrap, encoder", "wrap, async"],
)
def client(request, running_upstream):
    way, url = request.param, running_upstream.url
    encoder = "default" if "encoder" in way else "none"
    policy = MARKER_POLICY | {"streaming": "hold" if "hold" in way else "segments"}
    if way.startswith("proxy"):
        settings = {
            "upstreams": [{"url": url}],
            "on_block": "error" if "errors" in way else "refusal",
        }
        with child_proxy({"encoder": encoder, "proxy": settings}, policy) as proxy:
            yield SdkClient(proxy.url, "key")
        return
    with Guard(encoder=encoder, policy=policy) as guard, asyncio.Runner() as runner:

        def prepare(sdk):
            if "async" not in way:
                return wrap(sdk, guard)
            kind = (
                openai.AsyncOpenAI if isinstance(sdk, openai.OpenAI) else anthropic.AsyncAnthropic
            )
            return Blocking(wrap(kind(base_url=sdk.base_url, api_key="key"), guard), runner)

        yield SdkClient(url, "key", prepare)


@pytest.mark.parametrize(
    ("case", "api", "streamed"),
    list(matrix()),
    ids=[f"{case.name}, {api}, {'stream' if mode else 'whole'}" for case, api, mode in matrix()],
)
def test_the_matrix(client, upstream, case, api, streamed):
    case.check(Trial(client, upstream, api, streamed))


@pytest.mark.parametrize(
    "case", [c for c in CASES if "answers" not in c.name], ids=lambda c: c.name
)
def test_each_case_fails_with_no_guard(upstream, case):
    for api in case.apis[:1] if "cancels" in case.name else case.apis:
        for streamed in case.modes:
            with pytest.raises(NonconformingError):
                case.check(Trial(PlainClient(upstream.url, "key"), upstream, api, streamed))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_users_policy_may_refuse_the_call_that_a_case_would_have_redacted(upstream, streamed):
    case = next(case for case in CASES if case.name == "address in two tool calls")
    client = SdkClient(upstream.url, "key", lambda sdk: wrap(sdk, rules_only("strict")))
    case.check(Trial(client, upstream, "chat", streamed, may_refuse_calls=True))
    with pytest.raises(NonconformingError):
        case.check(Trial(client, upstream, "chat", streamed))


@pytest.mark.slow
def test_the_command_passes_a_deployment_with_the_rules_and_fails_one_without():
    port = free_port()
    config = {"encoder": "none", "proxy": {"upstreams": [{"url": f"http://127.0.0.1:{port}/v1"}]}}
    policy = rules_only().policy.model_dump(mode="json")
    for rules, status in ((policy["rules"], 0), (policy["rules"][:-1], 1)):
        with child_proxy(config, policy | {"rules": rules}) as proxy:
            result = run_cli(
                "conformance", "--url", proxy.url, "--upstream-port", port, "--client", "http"
            )
        assert (result.returncode, "FAIL" in result.stdout) == (status, bool(status)), result.stderr
