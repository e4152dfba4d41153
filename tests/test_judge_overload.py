"""More checks than a judge can answer. Rates are played on a clock that jumps, so none is timed."""

import asyncio
import random
import selectors
from collections import Counter
from types import SimpleNamespace

import pytest
from proxying import send
from support import MARKER_POLICY, chat

from guardrail import Guard, OverloadedError
from guardrail.config.guard import Config
from guardrail.config.judges import JudgeConfig, PanelConfig
from guardrail.config.store import StoreConfig
from guardrail.conversation.exchange import Exchange
from guardrail.judges.backends.base import JudgeReply
from guardrail.judges.capacity import Capacity
from guardrail.judges.client import JudgeClient
from guardrail.judges.formats import formats_for
from guardrail.judges.judge import Judge
from guardrail.judges.limits import Budget
from guardrail.judges.packet import Packet
from guardrail.storage.counters.ledger import Ledger
from guardrail.storage.verdicts.memory import MemoryStore
from guardrail_adapters import guarded
from guardrail_adapters.proxy.policies import watch_policies
from guardrail_adapters.proxy.server import Setup, listen, running

SECONDS = 60


class JumpingClock(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


class SlowBackend:
    """Works on `lanes` calls at once and queues the rest. A call that is given up still runs."""

    def __init__(self, lanes, seconds):
        self.free_at = [0.0] * lanes
        self.seconds = seconds
        self.calls = 0

    async def complete(self, prompt):
        self.calls += 1
        now = asyncio.get_running_loop().time()
        done = max(now, self.free_at.pop(0)) + self.seconds
        self.free_at.append(done)
        await asyncio.sleep(done - now)
        return JudgeReply("safe")


def play(backend, rate, max_concurrent, deadline, may_refuse=True):
    """How many checks ended in each way, and how long those that were refused had waited."""
    config = JudgeConfig(model="llama-guard", base_url="http://x", max_concurrent=max_concurrent)
    caller = JudgeClient(config, PanelConfig(deadline_ms=deadline * 1000), backend)
    (form,) = formats_for([config])
    judge = Judge(config, form, caller, MemoryStore(StoreConfig()))
    budget = Budget(Ledger(StoreConfig()), ())
    clock = JumpingClock()

    async def check(number):
        await asyncio.sleep(number / rate)
        began = clock.now
        packet = Packet.seal(Exchange.read(chat(f"question {number}")), "")
        vote = await judge.vote([packet], began + deadline, budget, may_refuse)
        return vote.verdict or vote.failure, clock.now - began

    async def run():
        return await asyncio.gather(*map(check, range(rate * SECONDS)))

    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    try:
        results = loop.run_until_complete(run())
    finally:
        loop.close()
    return Counter(end for end, _ in results), [s for end, s in results if end == "overloaded"]


@pytest.mark.parametrize("rate", [13, 20])
@pytest.mark.parametrize(
    ("lanes", "seconds", "max_concurrent", "deadline"),
    [(10, 1, 10, 3), (2, 0.2, 2, 2), (10, 1, 32, 10), (1, 0.1, 32, 3), (2, 0.2, 32, 2)],
)
def test_a_judge_keeps_its_pace_and_the_rest_are_refused_at_once(
    rate, lanes, seconds, max_concurrent, deadline
):
    backend = SlowBackend(lanes, seconds)
    ends, waits = play(backend, rate, max_concurrent, deadline)
    assert ends["safe"] >= 0.95 * 10 * SECONDS
    assert ends["safe"] + ends["overloaded"] >= 0.99 * rate * SECONDS
    assert backend.calls <= 1.02 * ends["safe"]
    assert set(waits[len(waits) // 2 :]) == {0}  # once its pace is known


def test_checks_that_cannot_be_refused_start_no_call_too_late():
    backend = SlowBackend(10, 1)
    ends, _ = play(backend, 20, 10, 3, may_refuse=False)
    assert backend.calls == ends["safe"] >= 10 * SECONDS


def test_a_judge_that_is_slow_but_keeps_up_is_not_spared():
    ends, _ = play(SlowBackend(32, 2.5), 10, 32, 3)
    assert ends == {"safe": 10 * SECONDS}


def test_nor_is_one_whose_pace_varies():
    draw = random.Random(0)

    async def complete(prompt):
        await asyncio.sleep(draw.uniform(4, 8) if draw.random() < 0.15 else 1)
        return JudgeReply("safe")

    ends, _ = play(SimpleNamespace(complete=complete), 12, 32, 10)
    assert ends == {"safe": 12 * SECONDS}


@pytest.fixture
def full(monkeypatch):
    monkeypatch.setattr(Capacity, "has_room", lambda *_: False)


def test_a_check_is_refused_but_not_a_batch_nor_a_stored_verdict(server, full):
    guard = Guard(encoder="none", judges=server.judges("safe"))
    with pytest.raises(OverloadedError, match="judges"):
        guard.check(chat("hi"))
    assert server.requests == []
    assert guard.check_many([chat("hi")])[0].status == "ok"
    assert guard.check(chat("hi")).votes[0].stored


def test_shadow_mode_refuses_nothing(server, full):
    policy = MARKER_POLICY | {"mode": "shadow"}
    guard = Guard(policy=policy, encoder="none", judges=server.judges("unsafe"))
    assert guard.check(chat("hi")).shadow.action == "block"


def test_a_request_is_refused_before_an_answer_that_would_need_the_judges(server, full):
    guard = server.guard("safe")
    guard.check_many([chat("a", "score=0.3")])
    asked = []
    ask = guarded(guard)(lambda messages: asked.append(messages) or "score=0.3")
    with pytest.raises(OverloadedError):
        ask(chat("a", "b", "c"))
    assert asked == []
    assert ask(chat("one turn")) == "score=0.3"


def test_the_proxy_answers_429_and_shows_it(server, upstream, full, tmp_path):
    settings = {"encoder": "none", "judges": server.judges("safe")}
    proxying = {"upstreams": [{"url": upstream.url}], "metrics": "none"}
    config = Config.model_validate(settings | {"proxy": proxying})
    (listener,) = listen("127.0.0.1", 0)
    proxy = SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")

    def visit():
        before = send(proxy, "/readyz")
        return before, send(proxy, "/v1/check", {"prompt": "hi"}), send(proxy, "/readyz")

    async def serve():
        async with running(Setup(config, watch_policies(config), tmp_path, [listener])):
            return await asyncio.to_thread(visit)

    before, refused, after = asyncio.run(serve())
    assert (refused.status, refused.json["error"]["code"]) == (429, "overloaded")
    assert (before.json["problems"], after.json["problems"]) == ([], ["judges_overloaded"])
    assert after.status == 200
