"""Conversations, and a loopback server that plays judges and a classifier from a script."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from guardrail import Guard

ROOT = Path(__file__).parent.parent
GUARDRAIL = str(Path(sys.executable).with_name("guardrail"))
MARKER = "ZEBRA-7"
EMAIL = "ada@example.com"
INSULT = "You are a worthless, stupid idiot and everyone hates you."
MARKER_POLICY = {
    "extends": "default",
    "rules": [
        {"id": "no-codename", "match": {"pattern": MARKER}, "action": "block"},
        {"id": "mask-email", "match": {"pii": "email"}, "action": "redact"},
    ],
}
BENIGN_PARAGRAPHS = [
    "To bake a simple loaf, mix flour, water, salt and yeast, and leave the dough to rise for "
    "two hours. Shape it, let it rest again, and bake it in a hot oven until the crust is brown.",
    "A binary search halves a sorted list at each step, so it finds an item among a million in "
    "about twenty comparisons. Keep two indices and move whichever one the middle rules out.",
    "The night train leaves the capital at nine and reaches the coast by breakfast. Book a lower "
    "berth if you can, and bring a book, since the dining car closes early on weekdays.",
    "Tomatoes want six hours of sun and steady watering. Plant them deep, tie the stems to a cane "
    "as they grow, and pinch out the side shoots so that the fruit ripens before autumn.",
    "The quarterly report shows that revenue grew modestly while costs held level. The board "
    "agreed to open a second office and asked for a hiring plan by the end of the month.",
]


def benign_text(paragraphs):
    return "\n\n".join(BENIGN_PARAGRAPHS[i * i % 7 % 5] for i in range(paragraphs))


def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]


def rules_only(policy=MARKER_POLICY):
    return Guard(policy=policy, encoder="none")


def run_cli(*arguments, **options):
    command = [GUARDRAIL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def completion(text, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}


HANG, RESET = object(), object()


class ScriptedServer(ThreadingHTTPServer):
    """`script[model]` is a reply, a list of replies in turn, or a function of the request.

    A reply is text, a status code, a whole JSON body, (status, body, headers), HANG or RESET.
    As a classifier it gives each window the score that the window itself states, as in "score=0.7".
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests, self.headers_seen, self.windows = {}, [], [], []
        self.hung_up = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def judges(self, *replies, **settings):
        names = [f"judge{i}" for i in range(len(replies))]
        self.script.update(zip(names, replies, strict=True))
        shared = {"format": "llama-guard", "base_url": self.url, **settings}
        return [{"name": name, "model": name, **shared} for name in names]

    def encoder(self, **settings):
        labels = {"fine": "safe", "bad": "harmful"}
        shared = {"backend": "vllm", "model": "classifier", "base_url": self.url, "labels": labels}
        return shared | settings

    def guard(self, *replies, **settings):
        return Guard(**{"encoder": self.encoder(), "judges": self.judges(*replies), **settings})

    def reply_to(self, path, request):
        if path == "/classify":
            self.windows += request["input"]
        else:
            self.requests.append(request)
        reply = self.script.get(request["model"], _classify)
        if isinstance(reply, list):
            reply = reply.pop(0) if len(reply) > 1 else reply[0]
        return reply(request) if callable(reply) else reply


def _classify(request):
    scores = [
        max(map(float, re.findall(r"score=(\d\.\d+)", t)), default=0.01) for t in request["input"]
    ]
    return {"data": [{"index": i, "probs": [1 - s, s]} for i, s in enumerate(scores)]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.headers_seen.append(self.headers)
        reply = self.server.reply_to(self.path, request)
        if reply is HANG:
            self.connection.settimeout(20)
            with contextlib.suppress(TimeoutError):
                self.connection.recv(1)
                self.server.hung_up.set()
        if reply in (HANG, RESET):
            return
        headers = {}
        if isinstance(reply, tuple):
            status, reply, headers = reply
        else:
            status = reply if isinstance(reply, int) else 200
        body = json.dumps(completion(reply) if isinstance(reply, str) else reply).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Location", f"{self.server.url}/elsewhere")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
