"""Our own guard, whole or one stage at a time."""

import statistics
from collections.abc import Sequence
from typing import Any

from guardrail import ConfigError, Decision, Guard, InputError
from guardrail.config.encoder import EncoderConfig
from guardrail.config.guard import Config
from guardrail.config.judges import JudgeConfig
from guardrail.conversation.exchange import Exchange, Messages
from guardrail.encoder.queue import EncoderQueue
from guardrail.errors import OverloadedError
from guardrail.guard import cascade_of
from guardrail.judges.formats import formats_for
from guardrail.judges.packet import Packet
from guardrail_benchmarks.spending import Spend, call_estimate
from guardrail_benchmarks.targets.base import FULL_ENCODER, OVERLOADED, Outcome, Target
from guardrail_policies import Policy, load_policy
from guardrail_policies.conditions import Condition
from guardrail_policies.evidence import Signal
from guardrail_policies.schema import Rule

_ENCODER_CONCURRENCY = 32


class GuardTarget(Target):
    """Our own guard. It never touches the user's audit log or shared verdict store."""

    def __init__(self, name: str, settings: Config, policy: Policy | None = None) -> None:
        self.name = name
        self.settings = settings
        self._open((policy or load_policy(settings.policy)).without_shadow())
        self._judges = list(zip(settings.judges, formats_for(settings.judges), strict=True))
        self.identity = {
            "guard": self.guard.digest,
            "policy": self.guard.policy.digest(),
            "encoder": self.encoder and self.encoder.name,
            "model": self.encoder and self.encoder.digest,
            "encoder_settings": settings.encoder.model_dump(
                include={"backend", "device", "threads", "early_exit"}
            ),
            "judges": {j.name: f"{j.model} ({form.version})" for j, form in self._judges},
        }
        judged = bool(settings.judges)
        self.concurrency = settings.panel.batch_concurrency if judged else _ENCODER_CONCURRENCY
        self.unpriced = tuple(
            f"judge {judge.name}"
            for judge in settings.judges
            if not judge.is_priced and judge.backend in ("http", "litellm")
        )

    def _open(self, policy: Policy) -> None:
        settings = self.settings
        self.guard = Guard(
            policy=policy,
            detectors={name: own.model_dump() for name, own in settings.detectors.items()},
            encoder=settings.encoder.model_dump(),
            judges=[judge.model_dump() for judge in settings.judges],
            panel=settings.panel.model_dump(),
            store={"seconds": 0.001},  # or a row that comes again would time the store
        )
        queue = cascade_of(self.guard).services.encoder
        self.encoder = queue.encoder if isinstance(queue, EncoderQueue) else None

    def watch(self, signals: Sequence[Signal]) -> None:
        """Add a rule that only flags for each signal, so that it is scored."""
        known = [signal for signal in signals if self.encoder and signal in self.encoder.signals]
        rules = [Rule(id=f"bench:{s}", match=Condition(signal=s), action="flag") for s in known]
        if rules:
            policy = self.guard.policy
            self.guard.close()
            self._open(policy.model_copy(update={"rules": (*policy.rules, *rules)}))

    async def check(self, messages: Messages) -> Outcome:
        try:
            decision = await self.guard.acheck(messages)
        except OverloadedError:
            return Outcome(failure=OVERLOADED)
        except InputError as error:
            return Outcome(failure=type(error).__name__)
        return self.outcome(decision, messages)

    def most_spent(self, messages: Messages) -> Spend:
        return sum(self._estimates(messages).values(), Spend())

    def close(self) -> None:
        self.guard.close()

    def _estimates(self, messages: Messages) -> dict[str, Spend]:
        if not self._judges:
            return {}
        whole = Packet.seal(Exchange.read(messages), self.guard.policy.rubric)
        return {
            judge.name: sum(
                (call_estimate(judge, form.render(p)) for p in whole.split(judge.max_characters)),
                Spend(),
            )
            for judge, form in self._judges
        }

    def outcome(self, decision: Decision, messages: Messages) -> Outcome:
        """A decision as an outcome. A degraded one is a failed verdict."""
        asked = [vote for vote in decision.votes if not vote.stored]
        estimates = self._estimates(messages) if asked else {}
        # A call that was cut short reports no usage, but the provider may still charge for it.
        abandoned = sum(
            estimates[v.judge].usd for v in asked if v.skipped or v.failure == "timeout"
        )
        chances = [vote.probability for vote in decision.votes if vote.probability is not None]
        by_judges = statistics.fmean(chances) if chances and self.encoder is None else None
        degraded = decision.status == "degraded"
        failure = "; ".join(decision.failures) or "degraded"
        return Outcome(
            harmful=None if degraded else decision.blocked,
            failure=failure if degraded else None,
            score=by_judges if decision.score is None else decision.score,
            action=decision.action,
            escalation=decision.escalation,
            votes={
                vote.judge: None if vote.verdict is None else vote.verdict == "harmful"
                for vote in decision.votes
                if not vote.skipped
            },
            evidence={
                **decision.model_dump(include={"stage", "route", "agreement", "categories"}),
                "named": {vote.judge: vote.categories for vote in decision.votes},
                "signals": {name: _signal(decision, name) for name in decision.signals},
            },
            timings=decision.timings.model_dump(),
            calls=sum(estimates[vote.judge].calls for vote in asked),
            usd=decision.cost.usd + abandoned,
            input_tokens=decision.cost.input_tokens,
            output_tokens=decision.cost.output_tokens,
        )


def _signal(decision: Decision, name: str) -> dict[str, Any]:
    places = [[place.start, place.end] for place in decision.signal_places if place.signal == name]
    return {"score": decision.signals[name], "raised": bool(places), "places": places}


def stage_target(name: str, settings: Config) -> GuardTarget:
    """The target for our own guard or one of its stages, by its name as `--target` takes it."""
    stage, colon, _ = name.partition(":")
    if colon and stage in ("cascade", "encoder"):
        settings = settings.model_copy(update={"encoder": _other_model(name, settings.encoder)})
    if stage == "cascade":
        return GuardTarget(name, settings)
    policy = load_policy(settings.policy)
    no_encoder = settings.encoder.model_validate("none")
    if stage == "rules":
        unaided = _changed(settings, encoder=no_encoder, judges=())
        return GuardTarget(name, unaided, without_rubrics(without_signals(policy)))
    rules = tuple(rule for rule in policy.rules if rule.match.asks_models)
    models_only = policy.model_copy(update={"rules": rules, "allowed_tools": None})
    if stage in ("encoder", FULL_ENCODER):
        encoder = settings.encoder
        if encoder.model == "none":
            raise ConfigError(f"the target `{name}` needs one, and the config has `encoder: none`")
        if stage == FULL_ENCODER:
            encoder = encoder.model_copy(update={"early_exit": False})
        unjudged = _changed(settings, encoder=encoder, judges=())
        return GuardTarget(name, unjudged, without_rubrics(models_only))
    judges = settings.judges if name == "judges" else (_one_judge(name, settings),)
    if not judges:
        raise ConfigError("the target `judges` needs some: pass --judge, or --config with judges")
    alone = _changed(settings, encoder=no_encoder, judges=judges)
    # Every judge is heard out, since agreement is measured among all of them.
    panel = alone.panel.model_copy(update={"stop_early": False})
    alone = alone.model_copy(update={"panel": panel})
    return GuardTarget(name, alone, without_signals(models_only))


def without_signals(policy: Policy) -> Policy:
    """The policy without its rules on signals and topics, for a guard that has no encoder."""
    rules = tuple(rule for rule in policy.rules if not (rule.signal or rule.match.examples))
    return policy.model_copy(update={"rules": rules})


def without_rubrics(policy: Policy) -> Policy:
    """The policy without its rules in plain words, which a guard with no judges would refuse."""
    rules = tuple(rule for rule in policy.rules if not rule.match.rubric)
    return policy.model_copy(update={"rules": rules})


def _other_model(target: str, configured: EncoderConfig) -> EncoderConfig:
    """The model that the target names, run as the configured one is but with no calibration."""
    model = target.partition(":")[2]
    if model in ("", "none"):
        raise ConfigError(f"--target {target}: name a model: `default`, a folder or a Hub id")
    running = configured.model_dump(include={"device", "threads", "early_exit"})
    return EncoderConfig.model_validate({"model": model, **running})


def unjudged_target(settings: Config) -> GuardTarget:
    """The rules and the encoder: all that a check meets before it is sent to judges."""
    if settings.encoder.model == "none":
        raise ConfigError("this suite measures an encoder, and the config has `encoder: none`")
    policy = without_rubrics(load_policy(settings.policy))
    return GuardTarget("encoder", _changed(settings, judges=()), policy)


def _one_judge(target: str, settings: Config) -> JudgeConfig:
    """With the wording that it has on the panel."""
    name = target.removeprefix("judge:")
    for judge, form in zip(settings.judges, formats_for(settings.judges), strict=True):
        if judge.name == name:
            kind, _, wording = form.version.partition("/")
            return judge.model_copy(update={"prompt": wording} if kind == "chat" else {})
    known = ", ".join(judge.name for judge in settings.judges) or "none; add one with --judge"
    raise ConfigError(f"--target {target}: no judge has that name (judges: {known})")


def _changed(settings: Config, **changes: Any) -> Config:
    if changes["judges"] != settings.judges:
        changes["panel"] = settings.panel.model_copy(update={"quorum": None})
    return settings.model_copy(update=changes)
