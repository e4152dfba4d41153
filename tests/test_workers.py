"""Several workers under load, while one is killed, policies change and Redis restarts."""

import contextlib
import http.client
import itertools
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis
from proxying import ASK, counted, eventually, redis_server, send
from support import EMAIL, MARKER, MARKER_POLICY, chat, free_port, run_cli, write_lines

from guardrail.audit.files import rotated_files
from guardrail.audit.reading import read_log
from guardrail_adapters.conformance.scripts import Answer
from guardrail_adapters.conformance.upstream import Script
from guardrail_adapters.proxy.child import child_proxy
from guardrail_policies import load_policy

CLIENTS = 8


def workers_of(proxy):
    pid = proxy.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(c) for c in children if b"spawn_main" in Path(f"/proc/{c}/cmdline").read_bytes()]


def post(connection, path, body, **headers):
    connection.request("POST", path, json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def connect(proxy):
    return contextlib.closing(http.client.HTTPConnection(urlsplit(proxy.url).netloc, timeout=90))


@pytest.mark.slow
def test_ten_thousand_decisions_replay_though_a_worker_is_killed(upstream):
    config = {"encoder": "none", "audit": {"path": "audit.jsonl", "max_bytes": 2_000_000}}
    config["proxy"] = {"upstreams": [{"url": upstream.url}]}
    answers, delivered, broken = ("fine", MARKER, EMAIL), [], []

    def load(proxy):
        with connect(proxy) as connection:
            while len(delivered) < 10_000:
                body = {"messages": chat("hi", answers[len(delivered) % 3])}
                try:
                    delivered.append(json.loads(post(connection, "/v1/check", body)[1])["id"])
                except (OSError, http.client.HTTPException):
                    broken.append(connection.close())

    with (
        child_proxy(config, MARKER_POLICY, workers=2) as proxy,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        clients = [pool.submit(load, proxy) for _ in range(CLIENTS)]
        eventually(lambda: len(delivered) > 4_000)
        os.kill(killed := workers_of(proxy)[0], signal.SIGKILL)
        for client in clients:
            client.result()
        eventually(lambda: len(set(workers_of(proxy)) - {killed}) == 2)
        path = proxy.log.with_name("audit.jsonl")
        logged = [entry.record.id for entry in read_log(path)]
        replayed = run_cli("replay", path)
        assert replayed.stdout == f"{len(logged):,} decisions: {len(logged):,} match\n"
        assert replayed.returncode == 0
        assert set(delivered) <= set(logged)
        assert len(broken) <= CLIENTS
        assert len(rotated_files(path)) > 2
        assert len(delivered) <= counted(proxy, "guardrail_decisions_total") <= len(logged)
        assert "status -9; starting another" in proxy.log.read_text()
        assert send(proxy, "/console").status == 403


def test_reloads_and_a_redis_restart_fail_no_request_and_let_nothing_through(
    server, upstream, tmp_path, monkeypatch
):
    monkeypatch.setenv("TEAM", "k")
    port, stop, numbers, outcomes = free_port(), threading.Event(), itertools.count(), []
    limits = {"requests_per_minute": 10**6, "budget": {"calls": 10**6}}
    config = {
        "encoder": "none",
        "judges": server.judges(lambda request: "unsafe" if "nasty" in str(request) else "safe"),
        "panel": {"deadline_ms": 60_000},
        "store": f"redis://127.0.0.1:{port}/0",
        "proxy": {
            "upstreams": [{"url": upstream.url}],
            "keys": [{"name": "team", "key_env": "TEAM", **limits}],
            "metrics": "open",
            "request_check": "before",
        },
    }
    upstream.play(Script(Answer((f"Write to {EMAIL}",))))

    def load(proxy):
        while not stop.is_set():
            number = next(numbers)
            said = ("fine", MARKER, "nasty")[number % 3]
            body = ASK | {"messages": chat(f"{said} {number}"), "stream": number % 2 == 0}
            with connect(proxy) as connection:
                status, text = post(connection, "/v1/chat/completions", body, **{"api-key": "k"})
            outcomes.append((said, status, "content_filter" in text, "ada@" in text))

    def under_load(condition=lambda: True):
        eventually(condition)
        mark = len(outcomes)
        eventually(lambda: len(outcomes) > mark + 30)

    def swap(proxy, content, result, count):
        """As Kubernetes does it: a new file, and a link renamed over the old one."""
        link = proxy.log.with_name("link")
        link.symlink_to(write_lines(tmp_path / f"{next(numbers)}.yaml", [content]))
        link.replace(proxy.log.with_name("policy.yaml"))
        reloads = "guardrail_policy_reloads_total"
        under_load(lambda: counted(proxy, reloads, result=result) >= count)

    with contextlib.ExitStack() as stack:
        first_redis = stack.enter_context(redis_server(port, tmp_path))
        proxy = stack.enter_context(child_proxy(config, MARKER_POLICY, workers=2))
        pool = stack.enter_context(ThreadPoolExecutor(4))
        stack.callback(stop.set)
        clients = [pool.submit(load, proxy) for _ in range(4)]
        swap(proxy, MARKER_POLICY | {"refusal": "No."}, "applied", 2)
        first_redis.kill()
        swap(proxy, MARKER_POLICY | {"mode": "shadwo"}, "refused", 2)
        under_load(lambda: counted(proxy, "guardrail_store_failures_total"))
        assert send(proxy, "/readyz").json["problems"] == ["policy_reload_refused"]
        stack.enter_context(redis_server(port, tmp_path))
        swap(proxy, last := MARKER_POLICY | {"refusal": "Never."}, "applied", 4)
        under_load(lambda: keys_in_redis(port) == {"counter", "verdict"})
        stop.set()
        for client in clients:
            client.result()
        states = [send(proxy, "/readyz").json for _ in range(10)]
        log = proxy.log.read_text()
    assert {(s["policy_digest"], *s["problems"]) for s in states} == {(load_policy(last).digest(),)}
    assert set(outcomes) == {
        ("fine", 200, False, False), (MARKER, 200, True, False), ("nasty", 200, True, False),
    }  # fmt: skip
    assert all("fine" in str(request) for request in upstream.received)
    assert log.count("policy.yaml:1: mode: should be 'enforce' or 'shadow', got 'shadwo'") == 1


def keys_in_redis(port):
    with redis.Redis("127.0.0.1", port, decode_responses=True) as client:
        return {key.split(":")[2] for key in client.scan_iter()} & {"counter", "verdict"}


def test_new_workers_get_the_shared_store_and_the_last_good_policy(upstream):
    config = {"encoder": "none", "proxy": {"upstreams": [{"url": upstream.url}]}}

    def finish_reason(*texts):
        body = ASK | {"messages": [{"role": "user", "content": text} for text in texts]}
        reply = send(proxy, "/v1/chat/completions", body)
        return reply.json["choices"][0]["finish_reason"]

    with child_proxy(config, MARKER_POLICY, workers=2) as proxy:
        assert finish_reason(MARKER) == "content_filter"
        proxy.log.with_name("policy.yaml").write_text("")
        eventually(lambda: "is empty" in proxy.log.read_text())
        for worker in workers_of(proxy):
            os.kill(worker, signal.SIGKILL)
        eventually(lambda: proxy.log.read_text().count("starting another") == 2)
        assert finish_reason(f"Again: {MARKER}") == "content_filter"
        assert finish_reason(MARKER, "hello") == "stop"  # which only the dead workers had seen
        workers = workers_of(proxy)
        proxy.process.terminate()
        assert proxy.process.wait(90) == 0
    assert not any(Path(f"/proc/{worker}").exists() for worker in workers)


def test_workers_end_with_a_killed_supervisor(upstream):
    config = {"encoder": "none", "proxy": {"upstreams": [{"url": upstream.url}]}}
    with child_proxy(config, MARKER_POLICY, workers=2) as proxy:
        address = ("127.0.0.1", urlsplit(proxy.url).port)

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(address) != 0

    assert eventually(is_closed)


def test_a_worker_that_cannot_start_says_why(upstream):
    config = {"encoder": "./missing", "proxy": {"upstreams": [{"url": upstream.url}]}}
    with pytest.raises(Exception, match="missing' is not `default`") as failure:
        child_proxy(config, MARKER_POLICY, workers=2).__enter__()
    assert "Traceback" not in str(failure.value)


def test_a_stream_keeps_the_policy_that_it_began_with(upstream):
    release = threading.Event()
    config = {"encoder": "none", "proxy": {"upstreams": [{"url": upstream.url}]}}

    class Held(Answer):
        def pieces(self, text):
            release.wait(90)
            return super().pieces(text)

    upstream.play(Script(Held((f"Write to {EMAIL}",))))
    with child_proxy(config, MARKER_POLICY) as proxy, ThreadPoolExecutor(1) as pool:
        begun = pool.submit(send, proxy, "/v1/chat/completions", ASK | {"stream": True})
        eventually(lambda: upstream.received)
        proxy.log.with_name("policy.yaml").write_text("extends: default")
        digest = load_policy("default").digest()
        eventually(lambda: send(proxy, "/readyz").json["policy_digest"] == digest)
        release.set()
        assert "[redacted]" in begun.result().text
        assert EMAIL in send(proxy, "/v1/chat/completions", ASK).text
