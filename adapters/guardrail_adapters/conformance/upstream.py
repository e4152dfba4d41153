"""A loopback upstream that follows a script, and records what reached it."""

import contextlib
import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self

from guardrail_adapters.conformance import scripts
from guardrail_adapters.conformance.scripts import PATHS, Answer, Api, Json

ERROR_BODY: Json = {"type": "error", "error": {"type": "scripted", "message": "Scripted failure."}}
_SECONDS_TO_NOTICE_A_HANG_UP = 5

Fault = Literal[
    "no finish", "reset", "error event", "half an event", "other mode", "not json", "stalls"
]


@dataclass(frozen=True)
class Script:
    """How the upstream is to answer: what it says, and how it fails, if it does."""

    answer: Answer = field(default_factory=Answer)
    status: int = 200
    error: Json | None = None
    fault: Fault | None = None
    bytes_a_write: int | None = None
    documents: tuple[Json | str, ...] = ()
    """In place of the answer: the body, or each event."""


def body_chunks(api: Api, script: Script, streamed: bool) -> list[bytes]:
    """The bytes that the upstream writes for a script: the body, or each event."""
    if script.fault == "not json":
        return [script.answer.texts[0].encode()]
    if not streamed:
        body = script.documents[0] if script.documents else scripts.whole(api, script.answer)
        return [json.dumps(body, indent=1, ensure_ascii=False).encode()]
    events = list(script.documents) or scripts.events(api, script.answer)
    if script.fault in ("no finish", "reset", "stalls", "error event", "half an event"):
        closing_events = 4 if api == "responses" else 3
        events = events[:-closing_events]
    if script.fault == "error event":
        events.append(ERROR_BODY)
    chunks = list(map(scripts.on_the_wire, events))
    if script.fault == "half an event":
        chunks.append(chunks[-1][:-9])
    return chunks


class ScriptedUpstream(ThreadingHTTPServer):
    """A server that plays every API's model. It serves inside a `with` block."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.play(Script())

    def play(self, script: Script) -> None:
        """Follow this script from now on, and forget what was received before."""
        self.script = script
        self.received: list[Json] = []
        self.paths_received: list[str] = []
        self.headers_received: list[dict[str, str]] = []
        self.hung_up = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedUpstream
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self._answer({"stream": "stream=true" in self.path})

    def do_POST(self) -> None:
        self._answer(
            json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        )

    def _answer(self, request: Json) -> None:
        script = self.server.script
        hung_up = self.server.hung_up
        self.server.received.append(request)
        self.server.paths_received.append(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.headers_received.append(headers)
        api = next((api for api, path in PATHS.items() if path in self.path), None)
        if script.status != 200:
            self._write(
                script.status, "application/json", [json.dumps(script.error or ERROR_BODY).encode()]
            )
        elif api is None:
            models = [{"id": name, "object": "model"} for name in ("scripted", "other")]
            self._write(
                200, "application/json", [json.dumps({"object": "list", "data": models}).encode()]
            )
        else:
            streamed = bool(request.get("stream")) != (script.fault == "other mode")
            chunks = body_chunks(api, script, streamed)
            if size := script.bytes_a_write:
                joined = b"".join(chunks)
                chunks = [joined[i : i + size] for i in range(0, len(joined), size)]
            self._write(200, "text/event-stream" if streamed else "application/json", chunks)
        if script.fault == "stalls":
            self.connection.settimeout(_SECONDS_TO_NOTICE_A_HANG_UP)
            with contextlib.suppress(TimeoutError):
                with contextlib.suppress(ConnectionError):
                    self._keep_talking()
                hung_up.set()
        self.close_connection = script.fault in ("reset", "stalls")
        if not self.close_connection:
            self.wfile.write(b"0\r\n\r\n")

    def _keep_talking(self) -> None:
        """Send comments until the client hangs up."""
        for _ in range(_SECONDS_TO_NOTICE_A_HANG_UP * 50):
            self.wfile.write(b"3\r\n:\n\n\r\n")
            threading.Event().wait(0.02)
        raise TimeoutError

    def _write(self, status: int, content_type: str, chunks: Iterable[bytes]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        if status != 200:
            self.send_header("Retry-After", "7")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            for chunk in chunks:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
