"""`@guarded`, for any function that returns or yields text."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar, cast

from guardrail import ConfigError, Guard, InputError
from guardrail._runtime.steps import Steps, awaited, wait
from guardrail_adapters.clients.arguments import RequestArguments
from guardrail_adapters.clients.settings import GivenContext, OnBlock, Settings
from guardrail_adapters.traffic.call import Call, OnDecision
from guardrail_adapters.traffic.objects import ObjectStream
from guardrail_adapters.wire.base import Json
from guardrail_adapters.wire.routes import CHAT

Function = TypeVar("Function", bound=Callable[..., Any])


def guarded(
    guard: Guard,
    *,
    request: str | None = None,
    on_block: OnBlock = "refusal",
    on_decision: OnDecision | None = None,
    context: GivenContext = None,
) -> Callable[[Function], Function]:
    """Check a function's request before it runs, and its text before the caller sees it.

    `request` names the parameter that holds the prompt or the messages. By default it is those
    with a usual name, or else every one that is given text or messages. The function may be
    async, and may yield its text in pieces.

    `on_block`, `on_decision` and `context` are as for `wrap`. `context` is what your own detectors
    get as `text.context`: a mapping, or a function that is asked for one as each call begins.

    Example:
        @guarded(Guard(), context={"tenant": "acme"})
        def answer(prompt: str) -> str:
            return my_model.generate(prompt)
    """
    settings = Settings(guard, on_block, on_decision, context)

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        if request is not None and request not in signature.parameters:
            raise ConfigError(f"{function.__name__} has no parameter named {request!r}")

        def begin(*positional: Any, **named: Any) -> _Run:
            return _Run(settings, signature.bind(*positional, **named), request)

        def plain(*positional: Any, **named: Any) -> Any:
            run = begin(*positional, **named)
            if not wait(run.check_request()):
                return run.refusal
            return wait(run.answer(run.invoke(function)))

        async def coroutine(*positional: Any, **named: Any) -> Any:
            run = begin(*positional, **named)
            if not await awaited(run.check_request()):
                return run.refusal
            return await awaited(run.answer(await run.invoke(function)))

        def generator(*positional: Any, **named: Any) -> Iterator[str]:
            run = begin(*positional, **named)
            if wait(run.check_request()):
                yield from filter(None, run.stream().over(run.invoke(function)))
            elif run.refusal:
                yield run.refusal

        async def async_generator(*positional: Any, **named: Any) -> AsyncIterator[str]:
            run = begin(*positional, **named)
            if not await awaited(run.check_request()):
                yield run.refusal
                return
            async for text in run.stream().over_async(run.invoke(function)):
                if text:
                    yield text

        wrapper = _of_same_kind(function, plain, coroutine, generator, async_generator)
        return cast(Function, functools.wraps(function)(wrapper))

    return decorate


def _of_same_kind(
    function: object,
    plain: Callable[..., Any],
    coroutine: Callable[..., Any],
    generator: Callable[..., Any],
    async_generator: Callable[..., Any],
) -> Callable[..., Any]:
    if inspect.isasyncgenfunction(function):
        return async_generator
    if inspect.isgeneratorfunction(function):
        return generator
    if inspect.iscoroutinefunction(function):
        return coroutine
    return plain


class _Run:
    """One call of a guarded function."""

    def __init__(
        self, settings: Settings, bound: inspect.BoundArguments, request: str | None
    ) -> None:
        self._settings = settings
        self._bound = bound
        self._call: Call = settings.begin(CHAT)
        self._request = RequestArguments(bound, request)

    @property
    def refusal(self) -> str:
        return self._call.refusal or ""

    def check_request(self) -> Steps[bool]:
        messages = self._request.messages()
        if messages and not (yield from self._call.check_request({"messages": messages})):
            self._settings.raise_if_asked(self._call)
            return False
        if self._call.request_changed:
            self._request.replace(messages)
        return True

    def invoke(self, function: Callable[..., Any]) -> Any:
        return function(*self._bound.args, **self._bound.kwargs)

    def answer(self, text: object) -> Steps[str]:
        checked = yield from self._call.check_response(_completion(text, "message"))
        if checked.refusal is not None:
            self._settings.raise_if_asked(self._call)
        return str(checked.body["choices"][0]["message"]["content"])

    def stream(self) -> ObjectStream:
        return ObjectStream(
            self._call,
            lambda text: _completion(text, "delta"),
            lambda data: data["choices"][0]["delta"].get("content"),
            self._settings.raise_if_asked,
        )


def _completion(text: object, key: str) -> Json:
    if not isinstance(text, str):
        raise InputError(f"a guarded function must give text, not {type(text).__name__}")
    return {"choices": [{"index": 0, key: {"content": text}}]}
