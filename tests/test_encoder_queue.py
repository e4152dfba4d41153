"""Who waits for the encoder, and who is refused. A scripted encoder is stepped batch by batch."""

import queue
import threading
from concurrent.futures import wait

import onnxruntime
import pytest
from support import HANG, chat

from guardrail import Guard, OverloadedError
from guardrail._runtime.steps import run
from guardrail.cascade.context import CallContext
from guardrail.conversation.exchange import Exchange
from guardrail.conversation.subject import Subject
from guardrail.encoder.base import Encoder, WindowScore
from guardrail.encoder.onnx_runner import CPU, CUDA
from guardrail.encoder.queue import EncoderQueue
from guardrail.encoder.scorer import Wanted
from guardrail.guard import cascade_of
from guardrail_policies.evidence import Thresholds

REFUSABLE = Wanted(may_refuse=True)


class Stepped(Encoder):
    name = digest = "stepped"
    batch_tokens = 400
    response_thresholds = request_thresholds = Thresholds(uncertain=0.5, harmful=0.6, confident=0.9)

    def __init__(self):
        self.batches = queue.Queue()
        self.may_go_on = threading.Semaphore(0)

    def cut(self, subject):
        return ((subject.text[at], 100) for at in range(0, len(subject.text), 300))

    def score(self, pieces):
        self.batches.put("".join(pieces))
        self.may_go_on.acquire()
        return [WindowScore(-5.0) for _ in pieces]

    def step(self):
        """Let the open batch end, and return the next."""
        self.may_go_on.release()
        return self.batches.get(timeout=60)


@pytest.fixture
def stepped():
    encoder = Stepped()
    waiting = EncoderQueue(encoder, max_characters=16_000_000, max_seconds=5)
    yield encoder, waiting
    encoder.may_go_on.release(100_000)
    waiting.close()


def test_a_short_check_is_neither_refused_nor_kept_waiting_by_a_huge_one(stepped):
    encoder, waiting = stepped
    huge = waiting.score([Subject("h" * 3_900_000)], REFUSABLE)
    assert encoder.batches.get(timeout=60) == "hhhh"
    short = waiting.score([Subject("s")], REFUSABLE)
    assert "s" in encoder.step()
    encoder.step()
    assert (short.done(), huge.done()) == (True, False)


def test_a_burst_is_shed_by_the_time_it_would_take_and_the_first_end_first(stepped):
    encoder, waiting = stepped
    taken, refused = [], []
    for _ in range(100):
        try:
            taken.append(waiting.score([Subject("p" * 12_000)], REFUSABLE))
        except OverloadedError as error:
            refused.append(str(error))
    assert 10 < len(taken) < 30
    assert "encoder.queue_seconds" in refused[0]
    paid_for = waiting.score([Subject("p" * 12_000)], Wanted())
    encoder.batches.get(timeout=60)
    for _ in range(45):
        encoder.step()
    assert taken[0].done()
    assert not any(each.done() for each in taken[8:])
    encoder.may_go_on.release(100_000)
    assert not wait([*taken, paid_for], timeout=60).not_done
    assert waiting.score([Subject("p" * 12_000)], REFUSABLE).result(60)[0].score < 0.5


def test_a_cancelled_check_is_read_no_further(stepped):
    encoder, waiting = stepped
    huge = waiting.score([Subject("h" * 100_000)], REFUSABLE)
    encoder.batches.get(timeout=60)
    huge.cancel()
    waiting.score([Subject("s")], REFUSABLE)
    assert encoder.step() == "s"


def test_one_slow_call_to_a_remote_encoder_holds_up_no_other_check(server):
    has_hung = threading.Event()

    def classify(request):
        if "slow" in request["input"][0]:
            has_hung.set()
            return HANG
        return {"data": [{"index": 0, "probs": [0.99, 0.01]}]}

    server.script["classifier"] = classify
    guard = server.guard(encoder=server.encoder(timeout_ms=3_000))
    slow = run(cascade_of(guard).check(Exchange.read(chat("slow")), CallContext()))
    assert has_hung.wait(60)
    assert guard.check(chat("quick")).status == "ok"
    assert not slow.done()


@pytest.mark.skipif(CUDA in onnxruntime.get_available_providers(), reason="this machine has CUDA")
def test_falling_back_from_cuda_is_logged_and_prints_nothing(monkeypatch, caplog, capsys):
    def fail(*_):
        raise RuntimeError("CUDA driver version is insufficient")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcudnn"))
    for folder in "staged.folder.StagedFolder", "tiered.folder.TieredFolder":
        monkeypatch.setattr(f"guardrail.encoder.{folder}.half_precision_graphs", fail)
    with Guard() as guard:
        assert cascade_of(guard).services.encoder.encoder.runs_on == CPU
    assert "runs on the CPU: CUDA did not start: CUDA driver version" in caplog.text
    assert capsys.readouterr().out == ""
