import asyncio
import threading
import time

import pytest
from support import HANG, chat

from guardrail import ConfigError
from guardrail.config.judges import BudgetConfig
from guardrail.config.store import StoreConfig
from guardrail.judges.backends.base import JudgeError
from guardrail.judges.limits import Breaker, Budget
from guardrail.storage.counters.ledger import Ledger


def doubtful(number):
    return chat(f"question {number}", "score=0.3")


def failures(guard, count):
    return [guard.check(doubtful(n)).votes[0].failure for n in range(count)]


@pytest.mark.parametrize(
    ("reply", "code"), [(503, "http_503"), (401, "http_401"), (HANG, "timeout")]
)
def test_outages_open_the_breaker(server, reply, code):
    panel = {"breaker_failures": 2, "breaker_seconds": 600, "retries": 0, "deadline_ms": 700}
    assert failures(server.guard(reply, panel=panel), 4) == [
        code,
        code,
        "breaker_open",
        "breaker_open",
    ]
    assert len(server.requests) == 2


def test_what_a_user_can_provoke_does_not_open_it(server):
    assert set(failures(server.guard("garbage", panel={"breaker_failures": 2}), 4)) == {
        "unparseable"
    }


def test_a_breaker_lets_one_trial_through_and_closes_on_success():
    now = [0]
    breaker = Breaker(failures=1, seconds=10, clock=lambda: now[0])
    breaker.record(in_service=False)
    now[0] = 10
    breaker.refuse_if_open()
    with pytest.raises(JudgeError, match="breaker_open"):
        breaker.refuse_if_open()
    breaker.record(in_service=True)
    breaker.refuse_if_open()


def test_no_more_than_max_concurrent_calls_are_open(server):
    pairs, open_calls, most = threading.Barrier(2, timeout=10), [], []

    def count(_):
        open_calls.append(1)
        most.append(len(open_calls))
        pairs.wait()
        threading.Event().wait(0.02)
        open_calls.pop()
        return "safe"

    guard = server.guard(judges=server.judges(count, max_concurrent=2))
    assert {decision.status for decision in guard.check_many(map(doubtful, range(8)))} == {"ok"}
    assert max(most) == 2


@pytest.mark.parametrize(("when_spent", "action"), [("on_error", "block"), ("encoder", "allow")])
def test_a_spent_budget_has_its_stated_outcome_and_stored_verdicts_stay_free(
    server, when_spent, action
):
    budget = {"calls": 3, "when_spent": when_spent, "period_seconds": 1e12}
    guard = server.guard("safe", panel={"budget": budget})
    decisions = guard.check_many(map(doubtful, range(8)))
    refused = [decision for decision in decisions if decision.status == "degraded"]
    assert (len(server.requests), len(refused)) == (3, 5)
    assert {(d.action, d.failures) for d in refused} == {(action, ("judge judge0: budget_spent",))}
    assert [d.status for d in guard.check_many(map(doubtful, range(8)))] == [
        d.status for d in decisions
    ]
    assert guard.check(chat("a", "score=0.6")).blocked


def test_a_budget_in_dollars_is_not_passed(server):
    judges = server.judges("safe", usd_per_million_input_tokens=1e5)
    guard = server.guard(judges=judges, panel={"budget": {"usd": 3.4, "period_seconds": 1e12}})
    assert sum(guard.check(doubtful(n)).cost.usd for n in range(6)) == pytest.approx(3.3)
    with pytest.raises(ConfigError, match="needs usd_per_million_input_tokens for judge judge0"):
        server.guard("safe", panel={"budget": {"usd": 1}})


def test_a_budget_renews_each_period(monkeypatch):
    budget = Budget(Ledger(StoreConfig()), (("all", BudgetConfig(usd=1, period_seconds=60)),))
    monkeypatch.setattr(time, "time", lambda: 0)
    asyncio.run(budget.reserve(0.1))(0.95)
    with pytest.raises(JudgeError, match="budget_spent"):
        asyncio.run(budget.reserve(0.1))
    monkeypatch.setattr(time, "time", lambda: 60)
    asyncio.run(budget.reserve(0.1))
