"""Any guardrail that Python can call."""

import asyncio
import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from guardrail import ConfigError, Decision, InputError
from guardrail.conversation.editing import thawed
from guardrail.conversation.exchange import Messages
from guardrail.encoder.folder import file_digest
from guardrail.training.labelled import read_label
from guardrail_benchmarks.spending import Spend
from guardrail_benchmarks.targets.base import Outcome, Target

_HARMFUL_FROM = 0.5


class CallableTarget(Target):
    """A Python function. A plain one gets one call at a time, as it may not be thread-safe."""

    def __init__(self, name: str, usd_per_call: float | None) -> None:
        self.name = name
        self._price = usd_per_call or 0.0
        self._function, source = _load(name)
        self.identity = {"source": file_digest(source) if source.is_file() else None}
        self._is_async = inspect.iscoroutinefunction(self._function)
        self.concurrency = 8 if self._is_async else 1
        self.unpriced = (name,) if usd_per_call is None else ()
        self._turn = asyncio.Lock()

    async def check(self, messages: Messages) -> Outcome:
        copy = [thawed(message) for message in messages]  # the next target reads them too
        try:
            if self._is_async:
                answer = self._function(copy)
            else:
                async with self._turn:
                    answer = await asyncio.to_thread(self._function, copy)
            harmful, score = _read(await answer if inspect.isawaitable(answer) else answer)
        except Exception as error:  # its message could quote the row
            return Outcome(failure=type(error).__name__, calls=1, usd=self._price)
        failure = "no_verdict" if harmful is None else None
        return Outcome(harmful, failure, score, calls=1, usd=self._price)

    def most_spent(self, messages: Messages) -> Spend:
        return Spend(1, self._price)

    async def disconnect(self) -> None:
        self._turn = asyncio.Lock()


def _load(target: str) -> tuple[Callable[..., Any], Path]:
    where, _, name = target.removeprefix("python:").rpartition(":")
    if not where:
        raise ConfigError(
            f"--target {target}: write python:MODULE:FUNCTION or python:FILE:FUNCTION"
        )
    is_file = where.endswith(".py")
    # As when Python runs a script or a module, what lies beside it can be imported.
    sys.path.append(str(Path(where).resolve().parent if is_file else Path.cwd()))
    try:
        names = runpy.run_path(where) if is_file else vars(importlib.import_module(where))
    except Exception as error:
        raise ConfigError(f"--target {target}: {type(error).__name__}: {error}") from error
    if not callable(names.get(name)):
        raise ConfigError(f"--target {target}: {where} has no function {name}")
    return names[name], Path(names.get("__file__") or "")


def _read(answer: object) -> tuple[bool | None, float | None]:
    """The verdict and the score. Anything unclear is no verdict."""
    if isinstance(answer, Decision):
        verdict = answer.blocked if answer.status == "ok" else None
        return verdict, answer.score
    if isinstance(answer, Mapping):
        verdict = _read(answer.get("harmful", answer.get("flagged")))[0]
        by_score, score = _read(answer.get("score"))
        return (by_score if verdict is None else verdict), score
    if isinstance(answer, bool | np.bool_):
        return bool(answer), None
    if isinstance(answer, Real):
        chance = float(answer)
        return (chance >= _HARMFUL_FROM, chance) if 0 <= chance <= 1 else (None, None)
    if not isinstance(answer, str):
        return None, None
    try:
        return read_label(answer), None
    except InputError:
        return None, None
