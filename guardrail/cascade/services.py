"""What every check of a guard shares, whatever its policy."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from guardrail.audit.log import AuditLog
from guardrail.cascade.detector_pool import DetectorPool
from guardrail.cascade.shadow_queue import ShadowQueue
from guardrail.cascade.user_detectors import load_detector
from guardrail.config.guard import Config
from guardrail.config.judges import JudgeConfig
from guardrail.encoder.loading import load_encoder
from guardrail.encoder.queue import EncoderQueue
from guardrail.encoder.scorer import Scorer
from guardrail.encoder.topics.service import TopicService
from guardrail.errors import ConfigError
from guardrail.judges.formats import formats_for
from guardrail.judges.panel import Panel
from guardrail.storage.counters.ledger import Ledger
from guardrail_policies.evidence import Signal
from guardrail_policies.files.documents import suggestion
from guardrail_policies.lint import rules_that_cannot_fire
from guardrail_policies.schema import Policy

log = logging.getLogger("guardrail.policy")


@dataclass(frozen=True)
class Services:
    """The detectors, models, stores and logs that a config names, ready for use."""

    detectors: DetectorPool
    encoder: Scorer | None
    panel: Panel | None
    ledger: Ledger
    shadow: ShadowQueue
    topics: TopicService
    logs: list[AuditLog] = field(default_factory=list)

    @classmethod
    def open(cls, config: Config, encoder: Scorer | None = None) -> "Services":
        """Load the detectors and models that `config` names, and open its store and log.

        `encoder` stands in for the configured one, where that runs in another process.
        """
        detectors = open_detectors(config)
        limits = config.encoder
        if encoder is None and (model := load_encoder(limits)):
            encoder = EncoderQueue(model, limits.queue_characters, limits.queue_seconds)
        ledger = Ledger(config.store)
        panel = Panel(config.judges, config.panel, config.store, ledger) if config.judges else None
        # Shadow checks share the encoder's queue, and must leave most of it to those that count.
        shadow = ShadowQueue(config.shadow_queue, limits.queue_characters // 4)
        logs: list[AuditLog] = []
        if config.audit:
            logs.append(AuditLog(config.audit, encoder.digest if encoder else None))
        topics = TopicService(limits, encoder)
        return cls(detectors, encoder, panel, ledger, shadow, topics, logs)

    @property
    def signals(self) -> tuple[Signal, ...]:
        """What the encoder scores besides harm."""
        return self.encoder.signals if self.encoder else ()

    def refuse_unmet_needs(self, policy: Policy) -> None:
        """Refuse a policy with a rule on a detector, a signal or judges that nothing provides."""
        refuse_unknown_detectors(policy, list(self.detectors.detectors))
        refuse_unjudged_rubrics(policy, self.panel.configs if self.panel else ())
        for rule in policy.rules:
            signal = rule.signal
            if signal and signal not in self.signals and not rule.optional:
                name = self.encoder.name if self.encoder else "none"
                raise ConfigError(
                    f"the rule {rule.id} needs the signal {signal}, which the encoder ({name}) "
                    "does not give; `encoder: default` does"
                )
        judges = self.panel.size if self.panel else 0
        for caution in rules_that_cannot_fire(policy, self.encoder is not None, judges):
            log.warning(caution)

    def refuse_if_audit_fails(self) -> None:
        """Raise `OverloadedError` while a log that must hold every decision cannot be written."""
        for each in self.logs:
            each.refuse_if_failing()

    def close(self) -> None:
        """Let shadow checks end, then release every thread, connection and file."""
        self.shadow.drain()
        models = self.encoder, self.topics, self.panel
        for service in (self.detectors, *models, self.ledger, *self.logs):
            if service is not None:
                service.close()


def open_detectors(config: Config) -> DetectorPool:
    """Import the user's detectors."""
    return DetectorPool({name: load_detector(name, own) for name, own in config.detectors.items()})


def refuse_unknown_detectors(policy: Policy, known: list[str]) -> None:
    """Raise `ConfigError` if a rule names a detector that is not `known`.

    Such a rule would let everything pass in silence.
    """
    for rule in policy.rules:
        name = rule.detector
        if name and name not in known:
            raise ConfigError(
                f"the rule {rule.id} names the detector {name!r}, which `detectors` does not "
                f"provide{suggestion(name, known)}"
            )


def refuse_unjudged_rubrics(policy: Policy, judges: Sequence[JudgeConfig]) -> None:
    """Raise `ConfigError` if a rule in plain words has no judge that can be asked about it."""
    for rule in policy.rules:
        if rule.match.rubric and not any(form.reads_rubric for form in formats_for(judges)):
            raise ConfigError(
                f"the rule {rule.id} is put to the judges, and needs one in the format `chat` or "
                "`gpt-oss-safeguard`"
            )
