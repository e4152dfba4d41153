"""An instant upstream and a light client, on bare sockets, to leave the CPU to the proxy."""

import asyncio
import json
import multiprocessing
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.sharedctypes import Synchronized
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from guardrail import GuardrailError
from guardrail_adapters.conformance import scripts
from guardrail_benchmarks.litellm_proxy import KEY
from guardrail_benchmarks.ordinary import PROSE, REQUEST

ANSWER = scripts.Answer((PROSE[:1000],), fragment=4)
SECONDS_A_TOKEN = {"instant": 0.0, "paced": 0.02, "slow": 0.25}
"""The model named in a request sets the pace of its stream."""

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_TEXT = re.compile(rb'"content": ?"[^"]')


class RefusedError(GuardrailError):
    """The proxy blocked or failed a request. Timing that would make it look too fast."""


class Upstream(NamedTuple):
    """A running upstream: its base URL, and how many connections it has open."""

    url: str
    connections: "Synchronized[int]"


@contextmanager
def instant_upstream() -> Iterator[Upstream]:
    """Run an upstream in a child process. It gives every request the same answer."""
    context = multiprocessing.get_context("spawn")
    connections = context.Value("i", 0)
    with socket.create_server(("127.0.0.1", 0), backlog=2_048) as listener:
        process = context.Process(target=_serve, args=(listener, connections), daemon=True)
        process.start()
        try:
            yield Upstream(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", connections)
        finally:
            process.kill()


def _serve(listener: socket.socket, connections: "Synchronized[int]") -> None:
    body = json.dumps(scripts.whole("chat", ANSWER)).encode()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\n%s\r\n\r\n"
    whole = head % (b"application/json", b"Content-Length: %d" % len(body)) + body
    events = [*map(scripts.on_the_wire, scripts.events("chat", ANSWER)), b""]
    chunks = [b"%x\r\n%s\r\n" % (len(event), event) for event in events]

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.value += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while length := _LENGTH.search(await reader.readuntil(b"\r\n\r\n")):
                request = json.loads(await reader.readexactly(int(length[1])))
                if not request.get("stream"):
                    writer.write(whole)
                    continue
                writer.write(head % (b"text/event-stream", b"Transfer-Encoding: chunked"))
                pause = SECONDS_A_TOKEN[request["model"]]
                for chunk in chunks if pause else [b"".join(chunks)]:
                    if writer.is_closing() or reader.at_eof():
                        break
                    writer.write(chunk)
                    await asyncio.sleep(pause)
        connections.value -= 1
        writer.close()

    async def run() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=2_048)).serve_forever()

    asyncio.run(run())


class Connection:
    """One HTTP connection to a server on loopback, opened by `async with`."""

    def __init__(self, url: str) -> None:
        self._address = urlsplit(url)
        self._is_last_answer = False

    async def __aenter__(self) -> Self:
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._address.port)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writer.close()

    @property
    def is_open(self) -> bool:
        """Whether the server will take another request on it."""
        return not (self._is_last_answer or self._reader.at_eof() or self._writer.is_closing())

    async def request(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        """Send a request whose answer is not a stream, and return that answer's status and body."""
        self._write(method, path, body)
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = _LENGTH.search(head)
        self._is_last_answer = not length or b"connection: close" in head.lower()
        answer = await self._reader.readexactly(int(length[1])) if length else b""
        return int(head.split()[1]), answer

    def send(self, number: int, model: str = "instant", stream: bool = False) -> None:
        """Send a chat request. Each `number` gives another text, so that no cache can answer."""
        messages = [{"role": "user", "content": f"{REQUEST} This is question {number}."}]
        body = json.dumps({"model": model, "messages": messages, "stream": stream})
        self._write("POST", "/v1/chat/completions", body.encode())

    def _write(self, method: str, path: str, body: bytes) -> None:
        head = (
            f"{method} {path} HTTP/1.1\r\nHost: {self._address.netloc}\r\n"
            f"Authorization: Bearer {KEY}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        self._writer.write(head.encode() + body)

    async def receive(self, until_text: bool = False) -> None:
        """Read one response, or a stream only as far as its first text."""
        head = await self._reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200") or b"x-guardrail-action: block" in head:
            raise RefusedError(f"the proxy blocked or failed an ordinary request: {head[:300]!r}")
        if length := _LENGTH.search(head):
            await self._reader.readexactly(int(length[1]))
            return
        while size := int(await self._reader.readline(), 16):
            chunk = await self._reader.readexactly(size + 2)
            if until_text and _TEXT.search(chunk):
                return
        await self._reader.readline()
