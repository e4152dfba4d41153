"""The proxy's two connections: compressed bodies, Azure, failures, and clients that hold on."""

import errno
import gzip
import json
import signal
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai
import pytest
import zstandard
from proxying import ASK, eventually, send
from support import EMAIL, MARKER, MARKER_POLICY, chat, completion, free_port
from yarl import URL

from guardrail import InputTooLargeError
from guardrail.config.proxy import UpstreamConfig
from guardrail_adapters.proxy.child import child_proxy
from guardrail_adapters.proxy.failures import failure_reply
from guardrail_adapters.proxy.upstreams import Upstream
from guardrail_adapters.wire import base
from guardrail_adapters.wire.routes import CHAT

ROUTE = "/v1/chat/completions"
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


def start(url, encoder="none", **settings):
    proxy = {"upstreams": [{"url": url}], **settings}
    return child_proxy({"encoder": encoder, "proxy": proxy}, MARKER_POLICY)


@pytest.fixture(scope="module")
def proxy(running_upstream):
    with start(running_upstream.url, max_body_bytes=3_000_000) as running:
        yield running


def send_encoded(proxy, encoding, body):
    return send(proxy, ROUTE, body, **{"Content-Encoding": encoding})


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_compressed_request_is_checked_and_forwarded(proxy, upstream, encoding):
    for text in ("hi", EMAIL, MARKER):
        body = COMPRESSORS[encoding](json.dumps(ASK | {"messages": chat(text)}).encode())
        assert send_encoded(proxy, encoding, body).status == 200
    assert [each["messages"] for each in upstream.received] == [chat("hi"), chat("[redacted]")]
    assert "content-encoding" not in upstream.headers_received[0]


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_body_that_swells_or_is_damaged_is_refused(proxy, upstream, encoding):
    compress = COMPRESSORS[encoding]
    for body, status, cause in (
        (compress(b" " * 4_000_000), 413, "3,000,000 bytes"),
        (compress(b'{"a":[' + b"{}," * 900_000 + b"{}]}"), 413, "500,000 values"),
        (b"not compressed", 400, f"not valid {encoding}"),
    ):
        response = send_encoded(proxy, encoding, body)
        assert (response.status, upstream.received) == (status, [])
        assert cause in response.json["error"]["message"]


def test_an_unknown_encoding_is_named(proxy):
    assert "gzip, deflate, zstd" in send_encoded(proxy, "lz4", b"x").json["error"]["message"]


@pytest.mark.parametrize("value", ["{}", "0", '""', '"\\\\"', "[[[[[]]]]]"])
def test_too_many_values_are_refused_before_any_is_built(monkeypatch, value):
    monkeypatch.setattr(base, "_DECODER", None)
    with pytest.raises(InputTooLargeError, match="100 values"):
        base.parse_json(f"[{','.join([value] * 102)}]", most_values=100)


def test_what_strings_hold_is_not_counted_as_values():
    document = {"a": '\\",{[' * 1_000, "b": "\\", "c": "," * 1_000}
    assert base.parse_json(json.dumps(document), most_values=100) == document


def test_a_bare_azure_endpoint(upstream, monkeypatch):
    monkeypatch.setenv("THEIR_KEY", "theirs")
    routes = [{"url": upstream.url.removesuffix("/v1"), "api_key_env": "THEIR_KEY"}]
    with start(upstream.url, upstreams=routes) as proxy:
        endpoint = proxy.url.removesuffix("/v1")
        client = openai.AzureOpenAI(azure_endpoint=endpoint, api_key="k", api_version="2024-10-21")
        client.chat.completions.create(**ASK)
        client.responses.create(model="scripted", input="hi")
        send(proxy, ROUTE, ASK)
    assert upstream.paths_received == [
        "/openai/deployments/scripted/chat/completions?api-version=2024-10-21",
        "/openai/responses?api-version=2024-10-21",
        ROUTE,
    ]
    keys = [(sent.get("api-key"), sent.get("authorization")) for sent in upstream.headers_received]
    assert keys == [("theirs", None), ("theirs", None), (None, "Bearer theirs")]


@pytest.mark.parametrize("base_path", ["", "/openai", "/openai/v1"])
@pytest.mark.parametrize("path", ["/openai/v1/responses", "/openai/deployments/d/embeddings"])
@pytest.mark.parametrize(("key", "header"), [("theirs", "api-key"), ("eyJ.a.b", "authorization")])
def test_an_azure_host_is_known_by_its_name(monkeypatch, base_path, path, key, header):
    monkeypatch.setenv("THEIR_KEY", key)
    host = "https://example.openai.azure.com"
    upstream = Upstream(UpstreamConfig(url=host + base_path, api_key_env="THEIR_KEY"))
    azure = upstream.is_azure(URL(path), {})
    assert str(upstream.url(URL(path), False, azure)) == host + path
    assert list(upstream.headers({}, False, False, azure)) == [header]


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [
        (OSError(errno.EMFILE, MARKER), 503, "Too many open files"),
        (PermissionError(errno.EACCES, MARKER, EMAIL), 500, "Permission denied"),
        (TimeoutError(MARKER), 500, "TimeoutError"),
    ],
)
def test_a_failure_of_our_own_is_not_blamed_on_the_upstream(caplog, error, status, cause):
    reply = failure_reply(CHAT, error)
    assert reply.status == status
    for said in (reply.body.decode(), caplog.text):
        assert cause in said
        assert not [word for word in ("upstream", MARKER, EMAIL) if word in said]


def test_a_failure_of_the_upstream_is_named(server):
    release = threading.Event()
    server.script["slow"] = lambda _: release.wait(30) and "late"
    routes = [
        {"url": f"http://127.0.0.1:{free_port()}/v1", "models": ["down"]},
        {"url": server.url.replace("http", "https"), "models": ["tls"]},
        {"url": server.url},
    ]
    expected = {"down": "Connection refused", "tls": "TLS handshake", "slow": "in time"}
    with start(server.url, upstreams=routes, upstream_timeout_seconds=0.2) as proxy:
        for model, cause in expected.items():
            assert cause in send(proxy, ROUTE, ASK | {"model": model}).json["error"]["message"]
    release.set()


def test_a_responses_request_is_checked_before_it_can_be_stored(server):
    with start(server.url, server.encoder()) as proxy:
        response = send(proxy, "/v1/responses", {"model": "scripted", "input": "score=0.99"})
    assert (response.json["status"], server.requests) == ("incomplete", [])


def ask_without_reading(proxy, server):
    """Ask for more than the sockets can buffer, and take only the start of it."""
    image = {"url": "data:image/png;base64," + "A" * 12_000_000}
    server.script.update(large=completion("ok") | {"image": image}, scripted="ok")
    address = urlsplit(proxy.url)
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
    connection.connect((address.hostname, address.port))
    body = json.dumps(ASK | {"model": "large"})
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    assert b" 200 " in connection.recv(100)
    return connection


def read_rest(connection):
    return sum(map(len, iter(lambda: connection.recv(1_000_000), b"")))


def test_a_client_that_stops_reading_loses_its_slot(server):
    with (
        start(server.url, max_open_requests=1, client_timeout_seconds=0.3) as proxy,
        ask_without_reading(proxy, server) as connection,
    ):
        eventually(lambda: send(proxy, ROUTE, ASK).status == 200)
        assert read_rest(connection) < 12_000_000


def test_a_whole_response_counts_and_is_drained_until_it_is_taken(server):
    with (
        start(server.url, max_open_requests=1) as proxy,
        ask_without_reading(proxy, server) as connection,
    ):
        assert send(proxy, ROUTE, ASK).status == 429
        proxy.process.send_signal(signal.SIGTERM)
        eventually(lambda: send(proxy, "/readyz").status == 503)
        assert read_rest(connection) > 12_000_000
        assert proxy.process.wait(30) == 0


def test_the_bytes_of_open_requests_are_bounded(server):
    arrived, release = threading.Event(), threading.Event()
    server.script.update(slow=lambda _: arrived.set() or (release.wait(30) and "ok"), scripted="ok")
    large = ASK | {"messages": chat("a " * 4_000)}
    limits = {"max_body_bytes": 10_000, "max_bytes_in_flight": 12_000}
    with start(server.url, **limits) as proxy, ThreadPoolExecutor() as pool:
        held = pool.submit(send, proxy, ROUTE, large | {"model": "slow"})
        assert arrived.wait(30)
        compressed = send_encoded(proxy, "gzip", gzip.compress(json.dumps(large).encode()))
        others = [send(proxy, ROUTE, body).status for body in (large, ASK)]
        assert (compressed.status, others) == (429, [429, 200])
        release.set()
        assert (held.result().status, send(proxy, ROUTE, large).status) == (200, 200)
