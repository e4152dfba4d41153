"""Going on without the store while it is down."""

import logging
import time

from guardrail.telemetry import metrics

log = logging.getLogger("guardrail.store")

_REST_SECONDS = 2


class Outage:
    """A context manager to put round each use of a store.

    It swallows a failure, and then `is_resting` tells callers to leave the store alone for a while.
    """

    def __init__(self, kept: str) -> None:
        self._kept = kept
        self._down_until: float | None = None

    @property
    def is_resting(self) -> bool:
        """Whether the store failed so recently that it should not be tried yet."""
        down_until = self._down_until
        return down_until is not None and time.monotonic() < down_until

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if kind is None:
            self._down_until = None
        if kind is None or not issubclass(kind, Exception):  # each store has errors of its own
            return False
        if self._down_until is None:
            log.warning(
                "the store of %s failed (%s); going on without it", self._kept, kind.__name__
            )
        self._down_until = time.monotonic() + _REST_SECONDS
        metrics.STORE_FAILURES.add(1, self._kept)
        return True
