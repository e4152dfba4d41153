"""Recording decisions, and what happens while the disk will not take them."""

import logging
import threading
from collections import deque
from contextlib import suppress

from guardrail._runtime.forks import Owner
from guardrail.audit import records
from guardrail.audit.files import LogFile
from guardrail.audit.gap_marks import GapMark, gap_marks
from guardrail.config.audit import AuditConfig
from guardrail.decision import Decision
from guardrail.errors import ConfigError, GuardrailError, OverloadedError
from guardrail.telemetry import metrics
from guardrail.telemetry.trail import Trail
from guardrail_policies.schema import Policy

log = logging.getLogger("guardrail.audit")

MOST_HELD_BYTES = 32_000_000


class AuditLog:
    """Writes each decision to a file. While writes fail, a bounded number wait in memory."""

    def __init__(self, config: AuditConfig, encoder_digest: str | None) -> None:
        self._config = config
        self._encoder_digest = encoder_digest
        self._file = LogFile(config)
        self._reset()
        try:
            with self._file.locked():
                self._write_earlier_gaps()
        except OSError as error:
            raise ConfigError(f"audit: cannot write {config.path}: {error.strerror}") from None

    def _reset(self) -> None:
        self._owner = Owner()
        self._lock = threading.Lock()
        self._held: deque[tuple[bytes, Policy, str]] = deque()
        self._held_bytes = 0
        self._lost = 0
        self.failure: str | None = None
        self._mark = GapMark(self._file.path)
        self._lost_at_close = 0

    @property
    def refuses(self) -> bool:
        """Whether new checks are refused, because writes fail and `when_failing` says so."""
        return self.failure is not None and self._config.when_failing == "refuse"

    def record(self, decision: Decision, trail: Trail, policy: Policy) -> None:
        """Write one decision, or hold it in memory if the write fails.

        The line is with the operating system before the decision is acted on.
        """
        line = records.decision_line(decision, trail, self._encoder_digest, self._config.text)
        if self._owner.is_inherited:
            self._reset()
        with self._lock:
            if self._held_bytes > MOST_HELD_BYTES:
                self._flush()
            if self._held_bytes > MOST_HELD_BYTES:
                self._lost += 1
                metrics.AUDIT_LOST.add(1)
                return
            self._held.append((line, policy, decision.policy_digest))
            self._held_bytes += len(line)
            self._flush()

    def retry(self) -> None:
        """If writes have been failing, try again to write the records that wait."""
        if self.failure is not None and not self._owner.is_inherited:
            with self._lock:
                self._flush()

    def refuse_if_failing(self) -> None:
        """Retry, then raise `OverloadedError` if new checks must still be refused."""
        self.retry()
        if self.refuses:
            raise OverloadedError(f"the audit log cannot be written ({self.failure})")

    def close(self) -> None:
        """Close the file. Decisions that still cannot be written are counted in a gap mark."""
        if not self._owner.is_inherited:
            self.retry()
            with self._lock:
                if unwritten := len(self._held) + self._lost:
                    log.error("%d decisions never reached %s", unwritten, self._file.path)
                    self._mark.leave(unwritten)
                    self._lost_at_close += unwritten
                    self._held.clear()
                    self._held_bytes = 0
                    self._lost = 0
                self._file.close()

    def require_complete(self) -> None:
        """Raise if `close` lost any decisions, so that a command's exit status shows it."""
        if self._lost_at_close:
            raise GuardrailError(
                f"audit: {self._lost_at_close:,} decisions never reached {self._file.path}"
            )

    def _write_earlier_gaps(self) -> None:
        """Move the final counts of earlier processes into the log, if there is room by now."""
        with suppress(OSError):
            for mark, lost in gap_marks(self._file.path).items():
                if lost is not None:
                    self._file.append(records.gap_line(lost))
                    mark.unlink()

    def _flush(self) -> None:
        try:
            while self._held or self._lost:
                with self._file.locked():
                    self._write_next()
        except OSError as error:
            metrics.AUDIT_FAILURES.add(1)
            if self.failure is None:
                self._mark.place()
                refusing = self._config.when_failing == "refuse"
                effect = "new checks are refused" if refusing else "traffic goes on"
                message = "cannot write %s: %s; %s, and records wait in memory"
                log.error(message, self._file.path, error.strerror, effect)
            self.failure = error.strerror or "unknown error"
        else:
            if self.failure is not None:
                self._mark.remove()
                log.warning("%s can be written again", self._file.path)
            self.failure = None

    def _write_next(self) -> None:
        if not self._held:
            self._file.append(records.gap_line(self._lost))
            self._lost = 0
            return
        line, policy, digest = self._held[0]
        stored = self._file.holds(records.policy_opening(digest))
        self._file.append(line if stored else records.policy_line(policy, digest) + line)
        self._held.popleft()
        self._held_bytes -= len(line)
