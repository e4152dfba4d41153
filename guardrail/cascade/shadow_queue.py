"""Checks that nobody waits for, bounded so that shadow mode cannot harm the traffic it watches."""

import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from guardrail._runtime.forks import Owner
from guardrail._runtime.steps import Steps, run
from guardrail.errors import GuardrailError
from guardrail.telemetry import metrics

log = logging.getLogger("guardrail.shadow")

_DRAIN_SECONDS = 5


class ShadowQueue:
    """Runs the checks of shadow mode on a background thread, up to a limit."""

    def __init__(self, most_checks: int, most_characters: int) -> None:
        self._most_checks = most_checks
        self._most_characters = most_characters
        self._reset()

    def _reset(self) -> None:
        self._owner = Owner()
        self._changed = threading.Condition()
        self._thread = ThreadPoolExecutor(1, "guardrail-shadow")
        self._checks = 0
        self._characters = 0

    def submit(self, steps: Steps[Any], characters: int) -> bool:
        """Queue a check of this many characters. Returns False if there is no room."""
        if self._owner.is_inherited:
            self._reset()
        with self._changed:
            if self._checks >= self._most_checks or (
                self._checks and self._characters + characters > self._most_characters
            ):
                metrics.SHADOW_DROPPED.add(1)
                return False
            try:
                self._thread.submit(run, self._counted(steps, characters))
            except RuntimeError:  # the interpreter is ending
                return False
            self._checks += 1
            self._characters += characters
        return True

    def drain(self) -> None:
        """Wait a few seconds at most for the queued checks to end."""
        if not self._owner.is_inherited:
            with self._changed:
                self._changed.wait_for(lambda: not self._checks, _DRAIN_SECONDS)

    def _back_here(self, pending: Future[Any]) -> Future[None]:
        """A future that ends on this queue's thread once `pending` is done.

        What follows may be a user's callback, which must not run on the encoder's thread.
        """
        resumed: Future[None] = Future()

        def resume(_: object) -> None:
            try:
                self._thread.submit(resumed.set_result, None)
            except RuntimeError:  # the interpreter is ending
                resumed.set_result(None)

        pending.add_done_callback(resume)
        return resumed

    def _counted(self, steps: Steps[Any], characters: int) -> Steps[None]:
        try:
            with metrics.waiting_in("shadow"):
                for pending in steps:
                    yield self._back_here(pending)
        except Exception as error:
            metrics.SHADOW_DROPPED.add(1)
            if not isinstance(error, GuardrailError):  # the message could quote the conversation
                log.error("a shadow check failed with %s", type(error).__name__)
        finally:
            with self._changed:
                self._checks -= 1
                self._characters -= characters
                self._changed.notify_all()
