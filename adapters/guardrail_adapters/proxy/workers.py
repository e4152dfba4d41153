"""Several workers on one listening socket, each started again if it dies."""

import contextlib
import logging
import multiprocessing
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection, wait

from guardrail import ConfigError, GuardrailError
from guardrail._runtime.cores import default_threads
from guardrail.config.store import StoreConfig
from guardrail_adapters.proxy import prometheus, server
from guardrail_adapters.proxy.policies import POLL_SECONDS, poll_policies
from guardrail_adapters.proxy.server import Setup, Stop

log = logging.getLogger("guardrail.workers")

_RESTART_SECONDS = 1
_GRACE_SECONDS = 15
_EXIT_FAILED = 2
_spawning = multiprocessing.get_context("spawn")


class _Worker:
    """A worker process. It reports over a pipe and drains when that closes, so none is orphaned."""

    def __init__(self, setup: Setup) -> None:
        self.pipe, theirs = _spawning.Pipe()
        self.process = _spawning.Process(target=_work, args=(setup, theirs), name="guardrail")
        self.started = time.monotonic()
        self.process.start()
        theirs.close()

    def problem(self) -> str | None:
        """Wait for its next report: that it is ready, or why it has given up."""
        try:
            problem: str | None = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            return f"a worker exited with status {self.process.exitcode}"
        return problem


def supervise(setup: Setup, count: int, on_ready: Callable[[], None]) -> None:
    """Keep `count` workers running until a signal comes, then wait for them to drain."""
    setup = _shared_among(count, setup)
    signals = list[int]()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    workers = [_Worker(setup) for _ in range(count)]
    try:
        for worker in workers:
            if (problem := worker.problem()) and not signals:
                raise ConfigError(problem)
        on_ready()
        while not signals:
            time.sleep(POLL_SECONDS)
            # Followed here too, so that a new worker starts on the last good policy.
            poll_policies(setup.watched, report=True)
            workers = [worker if signals else _kept_alive(worker, setup) for worker in workers]
    finally:
        for worker in workers:
            worker.pipe.close()
        give_up = time.monotonic() + setup.config.proxy.drain_seconds + _GRACE_SECONDS
        while alive := [worker.process for worker in workers if worker.process.is_alive()]:
            if len(signals) > 1 or time.monotonic() > give_up:
                for process in alive:
                    process.kill()
            wait([process.sentinel for process in alive], POLL_SECONDS)
    if any(worker.process.exitcode == _EXIT_FAILED for worker in workers):
        raise GuardrailError("a worker failed as it stopped; its log gives the cause")


def _shared_among(count: int, setup: Setup) -> Setup:
    """Workers divide the cores, and share one store even where none is configured."""
    config = setup.config
    threads = config.encoder.threads or max(1, default_threads() // count)
    store: StoreConfig = config.store
    if store.url == "memory":
        store = store.model_copy(update={"url": f"sqlite:{setup.folder / 'store.db'}"})
    encoder = config.encoder.model_copy(update={"threads": threads})
    config = config.model_copy(update={"encoder": encoder, "store": store})
    return replace(setup, config=config, reports_reloads=False)


def _kept_alive(worker: _Worker, setup: Setup) -> _Worker:
    process = worker.process
    if process.is_alive() or time.monotonic() - worker.started < _RESTART_SECONDS:
        return worker
    while (cause := worker.problem()) is None:  # its report of being ready may still be unread
        pass
    log.error("%s; starting another", cause)
    prometheus.forget_worker(setup.folder, process.pid or 0)
    worker.pipe.close()
    return _Worker(setup)


def _work(setup: Setup, pipe: Connection) -> None:
    def on_ready(stop: Stop) -> None:
        def await_closing() -> None:
            with contextlib.suppress(EOFError, OSError):
                pipe.send(None)
                pipe.recv()
            stop()

        threading.Thread(target=await_closing, name="guardrail-supervisor", daemon=True).start()

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until it serves, there is nothing to finish
    server.prepare_process()
    prometheus.count_into(setup.folder)
    try:
        server.serve(setup, on_ready)
    except GuardrailError as error:
        with contextlib.suppress(OSError):  # another worker's report has ended the supervisor
            pipe.send(str(error))
        sys.exit(_EXIT_FAILED)
