"""What every check of a guard shares, whatever its policy."""

from dataclasses import dataclass, field

from guardrail.audit.log import AuditLog
from guardrail.cascade.shadow_queue import ShadowQueue
from guardrail.config.guard import Config
from guardrail.encoder.base import Scorer
from guardrail.encoder.loading import load_encoder
from guardrail.encoder.queue import EncoderQueue
from guardrail.errors import ConfigError
from guardrail.judges.panel import Panel
from guardrail.storage.counters.ledger import Ledger
from guardrail_policies.schema import Policy


@dataclass(frozen=True)
class Services:
    encoder: Scorer | None
    panel: Panel | None
    ledger: Ledger
    shadow: ShadowQueue
    logs: list[AuditLog] = field(default_factory=list)

    @classmethod
    def open(cls, config: Config, encoder: Scorer | None = None) -> "Services":
        """`encoder` stands in for the configured one, where that runs in another process."""
        if encoder is None and (model := load_encoder(config.encoder)):
            encoder = EncoderQueue(model, config.encoder.queue_characters)
        ledger = Ledger(config.store)
        panel = Panel(config.judges, config.panel, config.store, ledger) if config.judges else None
        # Shadow checks share the encoder's queue, and must leave most of it to those that count.
        shadow = ShadowQueue(config.shadow_queue, config.encoder.queue_characters // 4)
        logs = [AuditLog(config.audit, encoder.digest if encoder else None)] if config.audit else []
        return cls(encoder, panel, ledger, shadow, logs)

    def refuse_missing_signals(self, policy: Policy) -> None:
        """A rule on a signal that nothing scores would never hold."""
        for rule in policy.rules:
            signal = rule.match.signal
            if signal and not (self.encoder and signal in self.encoder.signals):
                name = self.encoder.name if self.encoder else "none"
                raise ConfigError(
                    f"the rule {rule.id} needs the signal {signal}, which the encoder ({name}) "
                    "does not give; `encoder: default` does"
                )

    def refuse_if_audit_fails(self) -> None:
        for log in self.logs:
            log.refuse_if_failing()

    def close(self) -> None:
        self.shadow.drain()
        for stage in (self.encoder, self.panel, self.ledger, *self.logs):
            if stage is not None:
                stage.close()
