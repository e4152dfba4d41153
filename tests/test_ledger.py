"""Counters, on every kind of store."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from proxying import eventually, redis_server
from support import chat, free_port

from guardrail import Guard
from guardrail.config.store import StoreConfig
from guardrail.storage.counters.backend import Charge
from guardrail.storage.counters.ledger import Ledger


@pytest.fixture
def ledgers(store_url):
    """Two processes' views of one store. Memory has only the one."""
    first = Ledger(StoreConfig(url=store_url))
    second = first if store_url == "memory" else Ledger(StoreConfig(url=store_url))
    yield first, second
    first.close()
    second.close()


def test_concurrent_charges_stop_exactly_at_the_limit(ledgers):
    def charge(number):
        return ledgers[number % 2].charge([Charge("calls", 1, 60, 50)]).result()

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(charge, range(200))) == 50


def test_a_charge_is_taken_whole_or_not_at_all(ledgers):
    first, second = ledgers
    assert first.charge([Charge("usd", 0.75, 60, 1)]).result()
    assert not second.charge([Charge("calls", 1, 60, 1), Charge("usd", 0.5, 60, 1)]).result()
    assert second.charge([Charge("calls", 1, 60, 1), Charge("usd", 0.25, 60, 1)]).result()


def test_counters_expire(ledgers):
    assert ledgers[0].charge([Charge("brief", 1, 0.05)]).result()
    eventually(lambda: ledgers[1].charge([Charge("brief", 1, 60, 1)]).result())


def test_marks_are_shared(ledgers):
    ledgers[0].mark(["a", "b", "a"]).result()
    assert ledgers[1].marked(["b", "c"]).result() == {"b"}


def test_a_limit_holds_in_each_process_while_redis_is_down(tmp_path, caplog):
    port, charge = free_port(), [Charge("calls", 1, 60, 3)]
    ledger = Ledger(StoreConfig(url=f"redis://127.0.0.1:{port}/0"))
    with redis_server(port, tmp_path):
        assert ledger.charge(charge).result()
    assert [ledger.charge(charge).result() for _ in range(3)] == [True, True, False]
    assert "the store of counters failed (ConnectionError)" in caplog.text


def test_replicas_share_the_judges_budget(server, tmp_path):
    with redis_server(port := free_port(), tmp_path):
        settings = {"store": f"redis://127.0.0.1:{port}/0", "panel": {"budget": {"calls": 3}}}
        guards = [Guard(encoder="none", judges=server.judges("safe"), **settings) for _ in "ab"]
        statuses = [guards[n % 2].check(chat("hi", str(n))).status for n in range(5)]
    assert statuses == ["ok"] * 3 + ["degraded"] * 2
    assert len(server.requests) == 3
