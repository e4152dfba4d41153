"""Reading held-out rows with the files just written, so that quantisation is accounted for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from guardrail.encoder.base import Runner
from guardrail.encoder.tiered.encoder import Piece, TieredEncoder
from guardrail.encoder.tiered.folder import Gauge, Question, TieredFolder
from guardrail.encoder.tiered.opinions import TierLogits
from guardrail.encoder.tiered.tiers import Query
from guardrail.training.labelled import LabelledRow
from guardrail.training.parallel import map_on_every_core
from guardrail_policies.evidence import Reading


@dataclass(frozen=True, slots=True)
class Observed:
    """A held-out row, with the tiers' raw logits for each of its passages."""

    row: LabelledRow
    passages: list[tuple[Piece, Query, TierLogits]]

    def label(self, question: Question) -> bool | None:
        """The row's label for the question; None if it has none, or was not asked it."""
        if question not in self.passages[0][1].questions:
            return None
        if question in ("response", "request"):
            return None if self.row.subject.is_tool_result else self.row.harmful
        return self.row.signals.get("self_harm" if question == "self_harm" else "injection")


def asked(rows: Sequence[Observed], question: Question) -> list[Observed]:
    """The rows that have a label for the question."""
    return [seen for seen in rows if seen.label(question) is not None]


@dataclass(frozen=True)
class Trial:
    """The new model with some choice of gauges. What it has observed can be scored with others."""

    encoder: TieredEncoder
    runner: Runner

    @classmethod
    def of(cls, folder: TieredFolder, runner: Runner) -> "Trial":
        """A trial of the folder's model, with the gauges in its manifest."""
        return cls(TieredEncoder(folder, runner), runner)

    @property
    def gauges(self) -> dict[Question, Gauge]:
        return self.encoder.folder.manifest.gauges

    def with_gauge(self, question: Question, **changes: object) -> "Trial":
        """A new trial in which these fields of one question's gauge are changed."""
        folder = self.encoder.folder
        gauges = self.gauges | {question: self.gauges[question].model_copy(update=changes)}
        manifest = folder.manifest.model_copy(update={"gauges": gauges})
        return self.of(replace(folder, manifest=manifest), self.runner)

    def observe(
        self, rows: Sequence[LabelledRow], on_progress: Callable[[int, int], None]
    ) -> list[Observed]:
        """Run the model over the rows, keeping its raw logits."""
        return map_on_every_core(self._observe, rows, on_progress)

    def reading(self, seen: Observed) -> Reading:
        """The reading that the encoder would give the row under these gauges."""
        scores = [self.encoder.passage_score(*passage) for passage in seen.passages]
        subject = replace(seen.row.subject, signals=tuple(seen.row.signals))
        return self.encoder.reading(subject, scores)

    def score(self, seen: Observed, question: Question) -> float:
        """The row's calibrated probability for the question."""
        reading = self.reading(seen)
        if question in ("response", "request"):
            return reading.score
        return reading.signals["self_harm" if question == "self_harm" else "injection"].score

    def likely_categories(self, seen: Observed) -> dict[str, float]:
        """The probability of each category in the worst passage, given that it is harmful."""
        scores = [self.encoder.passage_score(*passage) for passage in seen.passages]
        return max(scores, key=lambda score: score.logit).categories

    def raw_logit(self, seen: Observed, question: Question) -> float:
        """The highest logit among the row's passages, before calibration."""
        return max(self.encoder.tiers.raw_logit(o, question) for *_, o in seen.passages)

    def quick_logit(self, seen: Observed, question: Question, blocking: float = 1.0) -> float:
        """The quick tier's highest logit, in passages that are the worst or reach `blocking`."""
        tiers = self.encoder.tiers
        gauge = self.gauges[question]
        opinions = [each for *_, each in seen.passages]
        logits = [gauge.calibrated(tiers.raw_logit(each, question)) for each in opinions]
        deciding = [
            o for o, x in zip(opinions, logits, strict=True) if x >= min(blocking, max(logits))
        ]
        return max(tiers.quick_logit(each, question) for each in deciding)

    def _observe(self, row: LabelledRow) -> Observed:
        subject = replace(row.subject, signals=tuple(row.signals))
        pieces = [piece for piece, _ in self.encoder.cut(subject)]
        queries = self.encoder.queries(pieces)
        opinions = self.encoder.tiers.opinions(queries)
        return Observed(row, list(zip(pieces, queries, opinions, strict=True)))
