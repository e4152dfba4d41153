"""Talking to a proxy in a child process, and the servers that it needs."""

import contextlib
import http.client
import json
import shutil
import subprocess
import time
from urllib.parse import urlsplit

import openai
from prometheus_client.parser import text_string_to_metric_families
from support import chat

ASK = {"model": "scripted", "messages": chat("hi")}


def send(proxy, path, body=None, **headers):
    return exchange(proxy, "GET" if body is None else "POST", path, body, headers)


def exchange(proxy, method, path, body, headers):
    connection = http.client.HTTPConnection(urlsplit(proxy.url).netloc, timeout=30)
    payload = json.dumps(body) if isinstance(body, dict) else body
    connection.request(method, path, payload, headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    is_json = response.text.startswith("{")
    response.json = json.loads(response.text) if is_json else None
    connection.close()
    return response


def sdk(proxy, key="client-key"):
    return openai.OpenAI(base_url=proxy.url, api_key=key, max_retries=0)


def counted(proxy, name, headers=None, **labels):
    """The sum of a metric's series that have these labels."""
    families = text_string_to_metric_families(send(proxy, "/metrics", **headers or {}).text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def eventually(condition):
    give_up = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never came true"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def redis_server(port, folder):
    import redis

    program = shutil.which("redis-server")
    assert program, "these tests need redis-server on PATH; `make test` installs it"
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with (
                    contextlib.suppress(redis.ConnectionError),
                    redis.Redis("127.0.0.1", port) as client,
                ):
                    client.ping()
                    break
            yield process
        finally:
            process.kill()
