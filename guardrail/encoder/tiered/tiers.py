"""Which tier reads what: the quick one every passage, the deep one those that it doubts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from guardrail.encoder.base import Runner
from guardrail.encoder.quantise import Floats
from guardrail.encoder.tiered.folder import (
    DEEP,
    DEEP_CONTEXT_TOKENS,
    QUICK,
    QUICK_CONTEXT_TOKENS,
    Question,
    TieredFolder,
)
from guardrail.encoder.tiered.inputs import Input
from guardrail.encoder.tiered.opinions import (
    TierLogits,
    mixed,
    soft_maximum,
    span_logits,
    suspicious_run,
)

_CONTEXT_TOKENS = {QUICK: QUICK_CONTEXT_TOKENS, DEEP: DEEP_CONTEXT_TOKENS}


@dataclass(frozen=True, slots=True)
class Query:
    """A tokenized passage, and what is asked of it."""

    tokens: Input
    questions: tuple[Question, ...]
    """Harm first, then any signals."""


class Tiers:
    """Runs the quick tier, and the deep one where the quick one leaves a doubt."""

    def __init__(self, folder: TieredFolder, runner: Runner, early_exit: bool) -> None:
        self._manifest = folder.manifest
        self._embedding = folder.embedding
        self._runner = runner
        self._early_exit = early_exit

    def opinions(self, queries: Sequence[Query]) -> list[TierLogits]:
        """For each query, the logits of every tier that had to read it."""
        found = [TierLogits(logits) for logits in self._run(QUICK, [q.tokens for q in queries])]
        doubted = [
            (query, opinions)
            for query, opinions in zip(queries, found, strict=True)
            if not all(self.releases(opinions, question) for question in query.questions)
        ]
        deep = self._run(DEEP, [query.tokens for query, _ in doubted])
        for (_, opinions), logits in zip(doubted, deep, strict=True):
            opinions.deep = logits
        cores = [(opinions, core) for q, opinions in doubted if (core := self._core(q, opinions))]
        alone = [self._run(tier, [core for _, core in cores]) for tier in (QUICK, DEEP)]
        for (opinions, _), *of_tiers in zip(cores, *alone, strict=True):
            opinions.core = TierLogits(*of_tiers)
        return found

    def logits(self, opinions: TierLogits, question: Question) -> Floats:
        """Each span's logit for the question, whichever other questions were asked."""
        heard = opinions.quick
        if not self.releases(opinions, question):
            heard = mixed(opinions, self._manifest)
        return span_logits(heard, question, self._manifest)

    def raw_logit(self, opinions: TierLogits, question: Question) -> float:
        """The passage's logit for the question, before calibration."""
        logit = soft_maximum(self.logits(opinions, question))
        is_harm = question in ("request", "response")
        if opinions.core is None or not is_harm or self.releases(opinions, question):
            return logit
        core = span_logits(mixed(opinions.core, self._manifest), question, self._manifest)
        return max(logit, soft_maximum(core))

    def quick_logit(self, opinions: TierLogits, question: Question) -> float:
        """The passage's logit according to the quick tier alone."""
        return soft_maximum(span_logits(opinions.quick, question, self._manifest))

    def releases(self, opinions: TierLogits, question: Question) -> bool:
        """Whether the quick tier is sure enough of a no that the deep one need not be asked."""
        limit = self._manifest.gauges[question].release_below
        if limit is None or not self._early_exit:
            return False
        return self.quick_logit(opinions, question) < limit

    def _core(self, query: Query, opinions: TierLogits) -> Input | None:
        """Sentences to read again alone, so that no padding or note beside them can excuse them."""
        harm = query.questions[0]
        if self.releases(opinions, harm):
            return None
        sentences = query.tokens.sentences
        run = suspicious_run(self.logits(opinions, harm))
        if len(run) == len(sentences):
            return None
        return Input(sentences[run.start : run.stop], query.tokens.context)

    def _run(self, tier: int, inputs: Sequence[Input]) -> list[Floats]:
        """One tier's logits for each input, computed in batches of equal length."""
        inputs = [each.with_context(_CONTEXT_TOKENS[tier]) for each in inputs]
        lengths = [each.padded_length for each in inputs]
        results: dict[int, Floats] = {}
        order = sorted(range(len(inputs)), key=lengths.__getitem__)
        # An input's padding depends on that input alone, so its score is the same in any batch.
        for _, group in groupby(order, key=lengths.__getitem__):
            rows = list(group)
            arrays = self._embedding.to_arrays([inputs[row] for row in rows])
            (logits,) = self._runner.run(tier, arrays._asdict())
            for row, own in zip(rows, logits, strict=True):
                results[row] = own[: inputs[row].span_count]
        return [results[row] for row in range(len(inputs))]
