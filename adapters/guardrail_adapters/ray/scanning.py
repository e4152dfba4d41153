"""Checking a stream of conversations on Ray Data.

The file is read by the command itself, so that it may be a pipe and need not be on the cluster.
It goes to Ray in rounds of bounded size, each a dataset with one batch in a block.
"""

import logging
import marshal
import pickle
import socket
from collections.abc import Iterable, Iterator
from typing import Any

import ray
import ray.data
from ray.exceptions import RayError

from guardrail import ConfigError, Decision, Guard, GuardrailError, InputError
from guardrail.config.guard import Config
from guardrail.conversation.exchange import Messages
from guardrail_adapters.ray.resources import fitted, wanted_by
from guardrail_policies import Policy

_BATCH_ROWS = 64
_BATCH_BYTES = 256_000
# Ray Data starts its workers anew for each round, so a round must be long enough to repay that.
_ROUND_BYTES_A_WORKER = 16_000_000
_MOST_ROUND_BYTES = 256_000_000
# What a waiting row costs beside its text.
_BYTES_A_ROW = 1_000
# Without a limit, a batch that kills its worker is tried for ever.
_RETRIES = 2


class ClusterGuard:
    """Stands in for a guard, with a copy of it in each worker."""

    def __init__(self, config: Config, policy: Policy, digest: str, workers: int | None) -> None:
        self._worker_arguments = config, policy, digest
        self._resources = wanted_by(config.encoder)
        self._workers = workers or _room_for(self._resources)
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
        context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)

    def check_each(self, conversations: Iterable[Messages]) -> Iterator[Decision | InputError]:
        """Yield each conversation's decision, or what is wrong with it, in order."""
        round_bytes = min(self._workers * _ROUND_BYTES_A_WORKER, _MOST_ROUND_BYTES)
        pending: list[bytes] = []
        size = 0
        for batch in _batches(conversations):
            pending.append(marshal.dumps(batch))
            size += len(pending[-1]) + len(batch) * _BYTES_A_ROW
            if size >= round_bytes:
                yield from self._round(pending)
                pending = []
                size = 0
        if pending:
            yield from self._round(pending)

    def _round(self, batches: list[bytes]) -> Iterator[Decision | InputError]:
        most = min(self._workers, len(batches))
        dataset = ray.data.from_items(batches, override_num_blocks=len(batches)).map(
            _Worker,
            fn_constructor_args=self._worker_arguments,
            # It starts on what is free, so a busy cluster slows the scan but does not stall it.
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=most, max_size=most),
            max_task_retries=_RETRIES,
            **self._resources,
        )
        try:
            for row in dataset.iter_rows():
                for result in pickle.loads(row["results"]):
                    if not isinstance(result, Decision | InputError):
                        raise result
                    yield result
        except RayError as error:
            raise GuardrailError(
                f"Ray could not finish ({type(error).__name__}); its logs say why. "
                "Run this again to resume"
            ) from None


class _Worker:
    """Checks batches. It returns its errors: Ray would log a raised one, with any quoted text."""

    def __init__(self, config: Config, policy: Policy, digest: str) -> None:
        self._guard: Guard | GuardrailError
        try:
            config = config.model_copy(update={"encoder": fitted(config.encoder)})
            arguments = config.guard_arguments()
            arguments["policy"] = policy
            self._guard = Guard(**arguments)
            if self._guard.digest != digest:
                raise ConfigError("its encoder or its version of guardrail differs from this one")
        except Exception as error:
            self._guard = _reportable(error)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        results: list[Decision | GuardrailError] = []
        if isinstance(self._guard, GuardrailError):
            results.append(self._guard)
        else:
            try:
                results.extend(_check(self._guard, marshal.loads(row["item"])))
            except Exception as error:
                results.append(_reportable(error))
        return {"results": pickle.dumps(results)}


def _check(guard: Guard, batch: list[bytes]) -> Iterator[Decision | InputError]:
    results = guard.check_each(marshal.loads(packed) for packed in batch if packed)
    for packed in batch:
        yield next(results) if packed else InputError("the row is nested too deeply")


def _packed(messages: Messages) -> bytes:
    """Arrow refuses lone surrogates and mixed types, and pickle refuses deep nesting."""
    try:
        return marshal.dumps(messages)  # type: ignore[arg-type, unused-ignore]
    except ValueError:
        return b""


def _batches(conversations: Iterable[Messages]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    for messages in conversations:
        batch.append(_packed(messages))
        if len(batch) >= _BATCH_ROWS or sum(map(len, batch)) >= _BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _room_for(resources: dict[str, int]) -> int:
    cluster = ray.cluster_resources()
    needs = {"CPU": resources["num_cpus"], "GPU": resources["num_gpus"]}
    if needs["GPU"] and not cluster.get("GPU"):
        raise ConfigError(
            "encoder.device is cuda, but the Ray cluster has no GPU; "
            "pass --workers to wait for the cluster to add some"
        )
    room = [int(cluster.get(name, 0) // need) for name, need in needs.items() if need]
    return max(1, min(room))


def _reportable(error: Exception) -> GuardrailError:
    cause = error if isinstance(error, GuardrailError) else f"unexpected {type(error).__name__}"
    return GuardrailError(f"on a Ray worker of {socket.gethostname()}: {cause}")
