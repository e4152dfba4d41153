"""ModernBERT in stages, so that plainly ordinary text leaves early."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardrail.conversation.subject import Subject
from guardrail.encoder.base import Encoder, Runner, WindowScore, sigmoid
from guardrail.encoder.familiarity import is_unfamiliar
from guardrail.encoder.quantise import Floats
from guardrail.encoder.staged.batch import padded_length, to_arrays
from guardrail.encoder.staged.folder import StagedFolder
from guardrail.encoder.staged.ngrams import judged_tokens, ngram_logit
from guardrail.encoder.staged.opinions import HeadLogits
from guardrail.encoder.staged.windows import Window


class StagedEncoder(Encoder[Window]):
    """The encoder for a folder of format version 1."""

    def __init__(self, folder: StagedFolder, runner: Runner, early_exit: bool = True) -> None:
        self.folder = folder
        self._runner = runner
        self._early_exit = early_exit
        manifest = folder.manifest
        self._manifest = manifest
        self.name = manifest.name
        self.digest = manifest.digest()
        self.response_thresholds = manifest.response.thresholds
        self.request_thresholds = manifest.request.thresholds
        self.batch_tokens = runner.batch_tokens
        self.runs_on = runner.provider
        self.length_discount = manifest.length_discount

    def cut(self, subject: Subject) -> Iterator[tuple[Window, int]]:
        return ((window, len(window.ids)) for window in self._windows(subject))

    def _windows(self, subject: Subject) -> Iterator[Window]:
        layout = self._manifest.layout
        tokenizer = self.folder.tokenizer
        request = tokenizer.encode(subject.request)
        first = None
        for text in layout.stretches(tokenizer.encode_in_pieces(subject.text)):
            first = text if first is None else first
            yield layout.alone(text) if subject.is_request else layout.pair(request, text)
        if subject.earlier_requests and len(request) < layout.context_tokens:
            # History gets a window of its own, so it can raise a score but never hide harm.
            both = tokenizer.encode(f"{subject.earlier_requests}\n{subject.request}")
            yield layout.pair(both, first or [])

    def score(self, pieces: Sequence[Window]) -> list[WindowScore]:
        return list(map(self._window_score, pieces, self.opinions(pieces)))

    def opinions(self, windows: Sequence[Window]) -> list[HeadLogits]:
        """For each window, the logits of the n-gram head and of every head that it reached."""
        ngram = [ngram_logit(self.folder.ngrams, window) for window in windows]
        heads: list[list[Floats]] = [[] for _ in windows]
        latest: dict[int, HeadLogits] = {}
        order = sorted(range(len(windows)), key=lambda row: padded_length(windows[row]))
        # A window's padding depends on that window alone, so its score is the same in any batch.
        for _, group in groupby(order, key=lambda row: padded_length(windows[row])):
            rows = list(group)
            state: NDArray[Any]
            state, sides = to_arrays([windows[row] for row in rows])
            for stage in range(len(self._manifest.shape.head_layers)):
                state, logits = self._runner.run(stage, {"state": state, "sides": sides})
                for row, own in zip(rows, logits, strict=True):
                    heads[row].append(own)
                    latest[row] = HeadLogits.of(windows[row], ngram[row], heads[row])
                stays = [not self._leaves(windows[row], latest[row], stage) for row in rows]
                if not any(stays):
                    break
                if not all(stays):
                    rows = [row for row, kept in zip(rows, stays, strict=True) if kept]
                    state = state[np.array(stays)]
                    sides = sides[np.array(stays)]
        return [latest[row] for row in range(len(windows))]

    def _leaves(self, window: Window, opinions: HeadLogits, stage: int) -> bool:
        return self._early_exit and opinions.exits(self._manifest.scoring(window), stage)

    def _window_score(self, window: Window, opinions: HeadLogits) -> WindowScore:
        categories = zip(self._manifest.shape.categories, opinions.categories, strict=True)
        return WindowScore(
            logit=opinions.logit(self._manifest.scoring(window), opinions.last_stage),
            agreement=opinions.agreement(),
            unfamiliar=is_unfamiliar(self.folder.familiarity, judged_tokens(window)),
            categories={name: sigmoid(logit) for name, logit in categories},
        )
