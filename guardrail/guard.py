"""`Guard`, the class through which a program checks conversations."""

import hashlib
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from guardrail._runtime.steps import awaited, run, wait
from guardrail.cascade.cascade import Cascade
from guardrail.cascade.context import CallContext, context_values
from guardrail.cascade.services import Services
from guardrail.config.guard import Config
from guardrail.config.loading import load_config
from guardrail.conversation.exchange import Exchange, Messages
from guardrail.decision import Decision
from guardrail.encoder.queue import CHARACTERS_A_CHECK, EncoderQueue
from guardrail.errors import GuardrailError, InputError
from guardrail_policies import Policy, load_policy
from guardrail_policies.detectors.base import Detector, Span, Text
from guardrail_policies.files.documents import validate_values

GivenDetector = (
    Detector
    | Callable[[Text], Iterable[Span] | Awaitable[Iterable[Span]]]
    | str
    | Mapping[str, Any]
)

_BATCH_CONCURRENCY = 128
_ENCODER_DECIDING = {"backend", "early_exit", "base_url", "window_characters"}
_NOT_DECIDING = {
    "api_key_env",
    "max_concurrent",
    "usd_per_million_input_tokens",
    "usd_per_million_output_tokens",
}


class Guard:
    """Checks conversations. Make one and share it: it is safe across threads and event loops.

    Each argument takes what the key of the same name takes in guardrail.yaml. `detectors` also
    takes functions and objects.

    Example:
        guard = Guard(policy="policy.yaml", detectors={"tickets": find_tickets})
        messages = [
            {"role": "user", "content": "Where is my order?"},
            {"role": "assistant", "content": answer},
        ]
        decision = guard.check(messages)
        print(decision.apply(messages)[-1]["content"])
    """

    def __init__(
        self,
        *,
        policy: str | Path | Mapping[str, Any] | Policy = "default",
        encoder: str | Path | Mapping[str, Any] = "default",
        judges: Sequence[str | Mapping[str, Any]] = (),
        panel: Mapping[str, Any] | None = None,
        store: str | Mapping[str, Any] = "memory",
        audit: str | Path | Mapping[str, Any] | None = None,
        shadow_queue: int = 1_000,
        detectors: Mapping[str, GivenDetector] | None = None,
    ) -> None:
        settings = {
            "encoder": encoder,
            "judges": judges,
            "panel": panel or {},
            "store": store,
            "audit": audit,
            "shadow_queue": shadow_queue,
            "detectors": detectors or {},
        }
        config = validate_values(Config, settings, "Guard")
        self._config = config
        self._policy_source = policy
        effective = _effective(policy)
        services = Services.open(config)
        self._release = weakref.finalize(self, services.close)
        self._cascade = Cascade(effective, services)
        self._batch_checks = (
            config.panel.batch_concurrency if services.panel else _BATCH_CONCURRENCY
        )
        self._batch_characters = config.encoder.queue_characters // 8

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """The guard that a config file describes, as in `Guard.from_file("guardrail.yaml")`."""
        return cls(**load_config(path).guard_arguments())

    @property
    def policy(self) -> Policy:
        """The policy in force, with whatever it extends merged in."""
        return self._cascade.policy

    @property
    def digest(self) -> str:
        """A hash of everything that decides a check.

        It is equal, within a release, for guards with the same policy, detectors and models.
        """
        services = self._cascade.services
        thresholds = None
        running = None
        if isinstance(services.encoder, EncoderQueue):
            model = services.encoder.encoder
            thresholds = (model.digest, model.response_thresholds, model.request_thresholds)
            settings = self._config.encoder
            running = settings.model_dump(include=_ENCODER_DECIDING, exclude_defaults=True)
        quorum = services.panel.quorum if services.panel else None
        judges = [judge.model_dump(exclude=_NOT_DECIDING) for judge in self._config.judges]
        detectors = sorted(
            (name, own.version, own.lookahead) for name, own in services.detectors.detectors.items()
        )
        # What the first release did not hash counts only where it is set, so that its scans resume.
        policy = self._cascade.active_policy
        has_topics = any(rule.match.examples for rule in policy.rules)
        topics = services.topics.open().digest if has_topics else None
        added = [each for each in (running, detectors, topics) if each]
        deciding = [policy.digest(), thresholds, judges, quorum, *added]
        return hashlib.sha256(repr(deciding).encode()).hexdigest()

    def reload_policy(self) -> None:
        """Read the policy's files again.

        Calls that are already open keep the old policy. If loading raises, the old policy stays.
        """
        self._cascade = Cascade(_effective(self._policy_source), cascade_of(self).services)

    def check(self, messages: Messages, context: Mapping[str, Any] | None = None) -> Decision:
        """Judge the last message, reading the others as what led to it.

        `context` goes to your detectors, and nowhere else.

        Example:
            decision = guard.check(messages, context={"tenant": "acme"})
            if decision.blocked:
                return decision.refusal
        """
        caller = CallContext(context_values(context))
        return wait(cascade_of(self).check(Exchange.read(messages), caller))

    async def acheck(
        self, messages: Messages, context: Mapping[str, Any] | None = None
    ) -> Decision:
        """`check` without blocking the event loop: `decision = await guard.acheck(messages)`."""
        caller = CallContext(context_values(context))
        return await awaited(cascade_of(self).check(Exchange.read(messages), caller))

    def check_many(
        self, conversations: Iterable[Messages], context: Mapping[str, Any] | None = None
    ) -> list[Decision]:
        """Check many conversations at once, and return their decisions in the order given.

        A malformed conversation raises `InputError`, naming its index.

        Example:
            blocked = sum(decision.blocked for decision in guard.check_many(conversations))
        """
        decisions = []
        for index, result in enumerate(self.check_each(conversations, context)):
            if isinstance(result, InputError):
                raise type(result)(f"conversations[{index}]: {result}")
            decisions.append(result)
        return decisions

    def check_each(
        self, conversations: Iterable[Messages], context: Mapping[str, Any] | None = None
    ) -> Iterator[Decision | InputError]:
        """Like `check_many`, in bounded memory, with an error in place of each malformed one.

        Example:
            for result in guard.check_each(conversations):
                print(result if isinstance(result, InputError) else result.action)
        """
        caller = CallContext(context_values(context), in_batch=True)
        pending: deque[tuple[Future[Decision] | InputError, int]] = deque()
        characters = 0
        try:
            for messages in conversations:
                try:
                    exchange = Exchange.read(messages)
                except InputError as error:
                    pending.append((error, 0))
                else:
                    size = CHARACTERS_A_CHECK + exchange.characters
                    pending.append((run(cascade_of(self).check(exchange, caller)), size))
                    characters += size
                while len(pending) >= self._batch_checks or characters > self._batch_characters:
                    oldest, size = pending.popleft()
                    characters -= size
                    yield _result(oldest)
            while pending:
                yield _result(pending.popleft()[0])
        finally:
            for abandoned, _ in pending:
                if isinstance(abandoned, Future):
                    abandoned.cancel()

    def close(self) -> None:
        """Release threads and connections. This also happens on garbage collection and at exit."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def cascade_of(guard: Guard) -> Cascade:
    """The guard's cascade, for the adapters, which check traffic in its own format. Not public."""
    if not guard._release.alive:
        raise GuardrailError("this guard is closed")
    return guard._cascade


def _result(started: Future[Decision] | InputError) -> Decision | InputError:
    return started if isinstance(started, InputError) else started.result()


def _effective(policy: str | Path | Mapping[str, Any] | Policy) -> Policy:
    return policy if isinstance(policy, Policy) else load_policy(policy)
