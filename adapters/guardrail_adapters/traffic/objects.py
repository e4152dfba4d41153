"""A guarded stream of objects, for callers that have parsed it already."""

import inspect
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from guardrail._runtime.steps import Steps, awaited, wait
from guardrail_adapters.traffic.call import Call
from guardrail_adapters.traffic.http import USAGE_GRACE_SECONDS
from guardrail_adapters.wire.base import Event, Json


class ObjectStream:
    """Checks a stream whose chunks are objects, such as LiteLLM's.

    `dump` turns a chunk into JSON data, and `build` turns it back. A chunk that needs no change is
    passed on itself; any other is rebuilt from its data.
    """

    def __init__(
        self,
        call: Call,
        dump: Callable[[Any], Json],
        build: Callable[[Json], Any],
        on_blocked: Callable[[Call], None],
    ) -> None:
        self._call = call
        self._relay = call.relay()
        self._dump = dump
        self._build = build
        self._on_blocked = on_blocked
        self._blocked_at: float | None = None

    def over(self, source: Iterable[Any]) -> Iterator[Any]:
        """Yield what may be delivered of `source`, and close it afterwards."""
        try:
            for chunk in source:
                yield from wait(self._feed(chunk))
                if self._has_read_enough():
                    break
        except BaseException:
            self._relay.abandon()
            raise
        finally:
            close = _closer(source, "close")
            if close is not None:
                close()
        yield from wait(self._finish())

    async def over_async(self, source: AsyncIterable[Any]) -> AsyncIterator[Any]:
        """The same as `over`, for an asynchronous source."""
        try:
            async for chunk in source:
                for passed in await awaited(self._feed(chunk)):
                    yield passed
                if self._has_read_enough():
                    break
        except BaseException:
            self._relay.abandon()
            raise
        finally:
            close = _closer(source, "aclose")
            if close is not None and inspect.isawaitable(closing := close()):
                await closing
        for passed in await awaited(self._finish()):
            yield passed

    def _has_read_enough(self) -> bool:
        if self._blocked_at is None and self._relay.all_blocked:
            self._blocked_at = time.monotonic()
        if self._blocked_at is None:
            return False
        if self._relay.ended or not self._call.body.get("stream_options"):  # no usage is to come
            return True
        return time.monotonic() - self._blocked_at > USAGE_GRACE_SECONDS

    def _feed(self, chunk: Any) -> Steps[list[Any]]:
        events = yield from self._relay.feed(Event(self._dump(chunk), raw=b"", source=chunk))
        return self._objects(events)

    def _finish(self) -> Steps[list[Any]]:
        events = yield from self._relay.finish()
        for decision in self._relay.decisions():
            self._call.record(decision)
        if self._relay.all_blocked:
            self._on_blocked(self._call)
        return self._objects(events)

    def _objects(self, events: list[Event]) -> list[Any]:
        return [
            self._build(event.data) if event.raw is None else event.source
            for event in events
            if isinstance(event.data, dict)
        ]


def _closer(source: object, name: str) -> Any:
    """The method that hangs up on a stream's upstream, or None. LiteLLM keeps it one level down."""
    for holder in (source, getattr(source, "completion_stream", None)):
        if hasattr(holder, name):
            return getattr(holder, name)
    return None
