"""What another policy would fix and break among the decisions that a review labelled."""

from collections import Counter
from pathlib import Path

from guardrail import InputError
from guardrail.audit.label_file import labels_beside, labels_in
from guardrail.audit.labels import name_of
from guardrail.audit.records import DecisionRecord
from guardrail.cascade.replay import Forecast

_EFFECTS = ("fixed", "broken", "still wrong", "still right", "cannot be told")


class LabelEffects:
    """Counts the effect of a new policy on each labelled decision."""

    def __init__(self, log: Path, labels: Path | None) -> None:
        """Without `labels` it takes those beside the log, if there are any."""
        if labels is not None and not labels.exists():
            raise InputError(f"{labels}: no such file")
        self._labels = labels_in(labels or labels_beside(log))
        self._counts: Counter[str] = Counter()

    def add(self, record: DecisionRecord, forecast: Forecast) -> str | None:
        """Count and return the effect on one decision. It is None if that has no label."""
        label = self._labels.get(name_of(record)) if self._labels else None
        if label is None:
            return None
        is_accepted = label.accepts(forecast.outcome.action)
        if forecast.lacks:
            effect = "cannot be told"
        elif label.review == "right":
            effect = "still right" if is_accepted else "broken"
        else:
            effect = "fixed" if is_accepted else "still wrong"
        self._counts[effect] += 1
        return effect

    def summary(self) -> list[str]:
        """A line of totals, or none if there are no labels."""
        if not self._labels:
            return []
        figures = [f"{self._counts[effect]:,} {effect}" for effect in _EFFECTS]
        if unseen := len(self._labels) - self._counts.total():
            figures.append(f"{unseen:,} not among these decisions")
        return [f"{len(self._labels):,} labelled: {', '.join(figures)}"]
