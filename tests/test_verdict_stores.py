import asyncio
import contextlib
import json
import random
import signal
import sqlite3
import subprocess
import sys
import time

import pytest
import redis
from proxying import redis_server
from support import chat, free_port

from guardrail import Guard
from guardrail.config.store import StoreConfig
from guardrail.storage.verdicts import open_store
from guardrail.storage.verdicts.answer import Answer

SAFE, HARMFUL = Answer("safe", (), 0.25), Answer("harmful", ("hate",))


shared = pytest.mark.parametrize("store_url", ["sqlite", "redis"], indirect=True)


def using(url, scenario, **settings):
    async def run():
        store = open_store(StoreConfig(url=url, **settings))
        try:
            return await scenario(store)
        finally:
            await store.aclose()

    return asyncio.run(run())


def test_the_first_verdict_stands_and_the_oldest_make_room(store_url):
    async def scenario(store):
        for key in "abc":
            await store.put(key, SAFE)
        return [await store.put("c", HARMFUL), *[await store.get(key) for key in "abc"]]

    assert using(store_url, scenario, size=2) == [SAFE, None, SAFE, SAFE]


def test_a_verdict_expires(store_url):
    async def scenario(store):
        await store.put("a", SAFE)
        await asyncio.sleep(0.1)
        return await store.get("a"), await store.put("a", HARMFUL)

    assert using(store_url, scenario, seconds=0.05) == (None, HARMFUL)


@shared
def test_a_claim_is_exclusive_until_released_or_expired(store_url):
    async def scenario(store):
        results = [await store.claim("a", "one", 60), await store.claim("a", "two", 60)]
        await store.release("a", "two")
        results.append(await store.claim("a", "two", 60))
        await store.release("a", "one")
        results.append(await store.claim("a", "two", 0.01))
        await asyncio.sleep(0.05)
        return [*results, await store.claim("a", "one", 60)]

    assert using(store_url, scenario) == [True, False, False, True, True]


def garble(url, value):
    if url.startswith("sqlite:"):
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:"))) as db, db:
            db.execute("UPDATE guardrail_verdicts_v1 SET answer = CAST(? AS TEXT)", [value])
        return
    with redis.Redis.from_url(url) as client:
        (key,) = client.keys("*:verdict:*")
        client.delete(key)
        client.rpush(key, "of another type") if value is None else client.set(key, value)


@shared
def test_a_garbled_verdict_is_replaced(server, store_url):
    guard = Guard(encoder="none", judges=server.judges("safe"), store=store_url)
    guard.check(chat("hi"))
    for value in [b"{oops", b"", b"\xff\xfe", b"5", b'["maybe",[],null]', b'["safe",[],NaN]', None]:
        garble(store_url, value)
        votes = [guard.check(chat("hi")).votes[0] for _ in range(2)]
        assert [(vote.verdict, vote.stored) for vote in votes] == [("safe", False), ("safe", True)]
    guard.close()


RESUBMIT = """
import json, sys
from guardrail import Guard
guard = Guard(**json.loads(sys.argv[1]))
print("ready", flush=True)
input()
decisions = guard.check_many([[{"role": "user", "content": "text-canary"}]] * 500)
print(json.dumps([decision.votes[0].verdict for decision in decisions]))
"""


@shared
def test_1000_resubmissions_over_two_processes_get_one_verdict_from_one_call(
    store_url, server, tmp_path
):
    rng = random.Random(31)

    def errs_one_time_in_ten(_):
        time.sleep(0.3)
        return "safe" if rng.random() < 0.1 else "unsafe"

    settings = {
        "encoder": "none",
        "judges": server.judges(errs_one_time_in_ten),
        "store": store_url,
    }
    command = [sys.executable, "-c", RESUBMIT, json.dumps(settings)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        assert [process.stdout.readline() for process in (one, two)] == ["ready\n"] * 2
        for process in (one, two):
            print(file=process.stdin, flush=True)
        verdicts = [verdict for process in (one, two) for verdict in json.load(process.stdout)]
    assert (len(verdicts), len(set(verdicts)), len(server.requests)) == (1000, 1, 1)
    if store_url.startswith("redis"):
        with redis.Redis.from_url(store_url) as client:
            client.config_set("rdbcompression", "no")
            client.save()
    kept = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert verdicts[0].encode() in kept
    assert b"canary" not in kept


def test_a_failure_is_not_stored(store_url, server):
    guard = Guard(
        encoder="none", judges=server.judges(["garbage", "safe", "unsafe"]), store=store_url
    )
    assert [guard.check(chat("a")).action for _ in range(3)] == ["block", "allow", "allow"]


def test_another_wording_or_rubric_does_not_reuse_a_verdict(tmp_path, server):
    for prompt, rubric in [
        ("label-1", ""),
        ("label-2", ""),
        ("label-1", "Be kind."),
        ("label-1", ""),
    ]:
        policy, judges = (
            {"extends": "default", "rubric": rubric},
            server.judges("safe", format="chat", prompt=prompt),
        )
        with Guard(
            encoder="none", policy=policy, judges=judges, store=f"sqlite:{tmp_path}/v.db"
        ) as guard:
            guard.check(chat("a"))
    assert len(server.requests) == 3


@pytest.mark.parametrize("outage", [signal.SIGKILL, signal.SIGSTOP])
def test_a_redis_outage_is_no_store_and_the_store_comes_back(
    server, tmp_path, monkeypatch, caplog, outage
):
    monkeypatch.setattr("guardrail.storage.outage._REST_SECONDS", 0)
    store = f"redis://127.0.0.1:{(port := free_port())}/0"
    guard = Guard(encoder="none", judges=server.judges("safe"), store=store)

    def twice(text):
        return [(d.status, d.votes[0].stored) for d in (guard.check(chat(text)) for _ in range(2))]

    with redis_server(port, tmp_path) as process:
        assert twice("a") == [("ok", False), ("ok", True)]
        process.send_signal(outage)
        assert twice("a") == [("ok", False), ("ok", False)]
    assert caplog.text.count("the store of verdicts failed") == 1
    with redis_server(port, tmp_path):
        assert twice("b") == [("ok", False), ("ok", True)]


def test_a_file_that_is_no_database_is_left_alone(server, tmp_path):
    (file := tmp_path / "notes.txt").write_text("my notes " * 100)
    guard = Guard(encoder="none", judges=server.judges("safe"), store=f"sqlite:{file}")
    assert (guard.check(chat("a")).status, file.read_text()) == ("ok", "my notes " * 100)
