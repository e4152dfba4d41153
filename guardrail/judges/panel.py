"""All the judges, asked at once under one deadline."""

import asyncio
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from guardrail._runtime.loop_thread import LoopThread
from guardrail.config.judges import BudgetConfig, JudgeConfig, PanelConfig
from guardrail.config.store import StoreConfig
from guardrail.errors import GuardrailError, OverloadedError
from guardrail.judges.backends import open_backend
from guardrail.judges.capacity import OVERLOADED
from guardrail.judges.client import JudgeClient
from guardrail.judges.formats import formats_for
from guardrail.judges.judge import Judge
from guardrail.judges.limits import BUDGET_SPENT, Budget
from guardrail.judges.packet import Packet
from guardrail.storage.counters.ledger import Ledger
from guardrail.storage.verdicts import open_store
from guardrail.storage.verdicts.best_effort import BestEffortStore
from guardrail_policies.evidence import Vote

Votes = tuple[Vote, ...]
IsSettled = Callable[[Votes], bool]
"""Whether no answer of the judges still marked `skipped` could change the outcome."""

_LONGEST_STORE_WAIT_SECONDS = 1.0
_SHOWN_OVERLOADED_SECONDS = 5.0
# Lower than a check's, since answers still on their way from the upstream are not yet counted.
_PATIENCE_BEFORE_GENERATING = 0.3
_FULL = "the judges have more checks than they can answer in time; try again shortly"


class PanelResult(NamedTuple):
    """The judges' votes on one packet."""

    votes: Votes
    voted_at: dict[str, float]
    """When each judge that was heard answered, on the performance counter."""
    waived: bool
    """A budget is spent, and the operator chose to let the encoder decide then."""


class Panel:
    """Asks all the judges about a packet, and gathers their votes.

    Judges have an event loop of their own, so callers on any thread share their calls.
    """

    def __init__(
        self, judges: Sequence[JudgeConfig], config: PanelConfig, store: StoreConfig, ledger: Ledger
    ) -> None:
        for model in repeated_models(judges):
            warnings.warn(
                f"several judges use {model}, so their errors will coincide", stacklevel=4
            )
        self.size = len(judges)
        self.quorum = config.quorum or len(judges) // 2 + 1
        self.configs = judges
        self._config = config
        self._backends = [open_backend(judge) for judge in judges]
        self._store_config = store
        self._ledger = ledger
        self._seat_judges()
        readers = sum(judge.reads_rubric for judge in self._judges)
        self.rubric_quorum = min(readers, config.quorum or readers // 2 + 1)
        """Among the judges that can be asked about a rule in plain words."""
        self._lock = threading.Lock()
        self._closed = False
        self._running: LoopThread | None = None
        self._overloaded_until = 0.0

    @property
    def is_overloaded(self) -> bool:
        """Whether a check has lately gone without a judge for lack of room."""
        return time.monotonic() < self._overloaded_until

    def refuse_if_full(self) -> None:
        """Refuse a request whose answer, once paid for, would find no room with the judges."""
        if self._running is None or self._running.is_inherited:
            return
        if sum(judge.has_room(_PATIENCE_BEFORE_GENERATING) for judge in self._judges) < self.quorum:
            self._note_overload()
            raise OverloadedError(_FULL)

    def _note_overload(self) -> None:
        self._overloaded_until = time.monotonic() + _SHOWN_OVERLOADED_SECONDS

    def _seat_judges(self) -> None:
        config = self._config
        patience = min(_LONGEST_STORE_WAIT_SECONDS, config.deadline_ms / 4000)
        self._store = BestEffortStore(open_store(self._store_config), patience)
        seats = zip(self.configs, formats_for(self.configs), self._backends, strict=True)
        self._judges = [
            Judge(own, form, JudgeClient(own, config, backend), self._store)
            for own, form, backend in seats
        ]

    def ask(
        self,
        packet: Packet,
        is_settled: IsSettled,
        key_budget: tuple[str | None, BudgetConfig] | None,
        may_refuse: bool = False,
    ) -> Future[PanelResult]:
        """Start asking the judges, and return a future of their votes.

        With `may_refuse`, it ends in `OverloadedError` if load keeps it from a quorum.
        """
        accounts = [("budget", self._config.budget)]
        if key_budget:
            key, of_key = key_budget
            accounts.append((f"budget:{key or ''}", of_key))
        limited = tuple((name, config) for name, config in accounts if config.is_limited)
        budget = Budget(self._ledger, limited)
        with self._lock:
            if self._closed:
                raise GuardrailError("this guard is closed")
            if self._running is not None and self._running.is_inherited:
                self._parents = self._running, self._store  # kept, so that nothing of it is closed
                for backend in self._backends:
                    backend.after_fork()
                self._seat_judges()
                self._running = None
            self._running = self._running or LoopThread("guardrail-judges", self._clean_up)
            loop = self._running.loop
            deadline = loop.time() + self._config.deadline_ms / 1000
            return asyncio.run_coroutine_threadsafe(
                self._gather(packet, deadline, budget, is_settled, may_refuse), loop
            )

    def close(self) -> None:
        """Stop the judges' event loop, and close their connections."""
        with self._lock:
            running = self._running
            self._running = None
            self._closed = True
        if running is not None:
            running.stop()

    async def _clean_up(self) -> None:
        for backend in self._backends:
            await backend.aclose()
        await self._store.aclose()

    async def _gather(
        self,
        whole: Packet,
        deadline: float,
        budget: Budget,
        is_settled: IsSettled,
        may_refuse: bool,
    ) -> PanelResult:
        judges = [judge for judge in self._judges if judge.reads_rubric or not whole.rubric_alone]
        quorum = self.rubric_quorum if whole.rubric_alone else self.quorum
        packets = {judge: judge.packets(whole) for judge in judges}
        recalled = await asyncio.gather(*(judge.recall(own) for judge, own in packets.items()))
        votes = {
            judge: vote or Vote(judge=judge.name, skipped=True)
            for judge, vote in zip(judges, recalled, strict=True)
        }
        voted_at = {vote.judge: time.perf_counter() for vote in recalled if vote}

        def wants_more() -> bool:
            so_far = tuple(votes.values())
            unheard = sum(vote.skipped for vote in so_far)
            may_stop = self._config.stop_early and unheard < len(so_far)
            return unheard > 0 and not (may_stop and is_settled(so_far))

        asking: dict[asyncio.Task[Vote], Judge] = {}
        if wants_more():
            for judge, vote in votes.items():
                if vote.skipped:
                    voting = judge.vote(packets[judge], deadline, budget, may_refuse)
                    asking[asyncio.create_task(voting)] = judge
        try:
            while asking and wants_more():
                done, _ = await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    judge = asking.pop(task)
                    voted_at[judge.name] = time.perf_counter()
                    votes[judge] = task.result()
                if any(vote.failure == OVERLOADED for vote in votes.values()):
                    self._note_overload()
                    if may_refuse and sum(not v.failure for v in votes.values()) < quorum:
                        raise OverloadedError(_FULL)
        finally:
            for task in asking:
                task.cancel()
        failures = {vote.failure for vote in votes.values() if vote.failure}
        waived = failures == {BUDGET_SPENT} and budget.is_waivable
        return PanelResult(tuple(votes.values()), voted_at, waived)


def repeated_models(judges: Sequence[JudgeConfig]) -> list[str]:
    """The models that more than one judge uses, ignoring a provider's prefix to the name."""
    names = Counter(judge.model.rpartition("/")[2].lower() for judge in judges)
    return [name for name, count in names.items() if count > 1]
