"""What every check of a guard shares, whatever its policy."""

import logging
from dataclasses import dataclass, field

from guardrail.audit.log import AuditLog
from guardrail.cascade.detector_pool import DetectorPool
from guardrail.cascade.shadow_queue import ShadowQueue
from guardrail.cascade.user_detectors import load_detector
from guardrail.config.guard import Config
from guardrail.encoder.loading import load_encoder
from guardrail.encoder.queue import EncoderQueue
from guardrail.encoder.scorer import Scorer
from guardrail.errors import ConfigError
from guardrail.judges.panel import Panel
from guardrail.storage.counters.ledger import Ledger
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
        return cls(detectors, encoder, panel, ledger, shadow, logs)

    def refuse_unmet_needs(self, policy: Policy) -> None:
        """Refuse a policy with a rule on a detector or a signal that nothing provides."""
        refuse_unknown_detectors(policy, list(self.detectors.detectors))
        for rule in policy.rules:
            signal = rule.match.signal
            if signal and not (self.encoder and signal in self.encoder.signals):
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
        for service in (self.detectors, self.encoder, self.panel, self.ledger, *self.logs):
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
        name = rule.match.detector
        if name and name not in known:
            raise ConfigError(
                f"the rule {rule.id} names the detector {name!r}, which `detectors` does not "
                f"provide{suggestion(name, known)}"
            )
