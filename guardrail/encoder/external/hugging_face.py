"""Any Hugging Face sequence classifier, on torch."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from guardrail.config.encoder import EncoderConfig
from guardrail.conversation.subject import Subject
from guardrail.encoder.base import WindowScore
from guardrail.encoder.external.classifier import Classifier
from guardrail.encoder.torch_runner import torch_device
from guardrail.errors import ConfigError
from guardrail_policies.detectors.folding import well_formed

Inputs = dict[str, list[int]]

_LONGEST_WINDOW = 512


class HuggingFaceClassifier(Classifier[Inputs]):
    """Runs a Hugging Face sequence classifier over overlapping windows of tokens."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self._device = torch_device(config.device)
        self.runs_on = f"torch ({self._device})"
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(
                config.model, split_special_tokens=True, truncation_side="right"
            )
            model, loading = AutoModelForSequenceClassification.from_pretrained(
                config.model, dtype=torch.float32, output_loading_info=True
            )
        except (OSError, ValueError) as error:
            raise ConfigError(f"encoder: cannot load {config.model!r}: {error}") from error
        if loading["missing_keys"]:
            raise ConfigError(f"encoder: {config.model!r} has no trained classification head")
        self._model: Any = model.to(self._device).eval()
        self._names = [name for _, name in sorted(model.config.id2label.items())]
        if set(self._names) != set(self.labels):
            raise ConfigError(
                f"encoder.labels must give the meaning of each of {self._names}: "
                "safe, harmful or a category"
            )
        independent = model.config.problem_type == "multi_label_classification"
        self._exclusive = len(self._names) > 1 and not independent
        positions = getattr(model.config, "max_position_embeddings", _LONGEST_WINDOW)
        self._window = min(_LONGEST_WINDOW, self._tokenizer.model_max_length, positions)

    def cut(self, subject: Subject) -> Iterator[tuple[Inputs, int]]:
        request = self._last_tokens(well_formed(subject.request), self._window // 4)
        texts = [request, well_formed(subject.text)] if request else [well_formed(subject.text)]
        windows = self._tokenizer(
            *texts,
            truncation="only_second" if request else "only_first",
            max_length=self._window,
            stride=self._window // 8,
            return_overflowing_tokens=True,
        )
        keys = [key for key in self._tokenizer.model_input_names if key in windows]
        for row, ids in enumerate(windows["input_ids"]):
            yield {key: windows[key][row] for key in keys}, len(ids)

    def _last_tokens(self, text: str, count: int) -> str:
        encoded = self._tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        offsets = encoded["offset_mapping"]
        return text[offsets[-count][0] :] if len(offsets) > count else text

    def score(self, pieces: Sequence[Inputs]) -> list[WindowScore]:
        batch = self._tokenizer.pad(list(pieces), return_tensors="pt", verbose=False)
        with torch.inference_mode():
            logits = self._model(**batch.to(self._device)).logits
        rows = (logits.softmax(-1) if self._exclusive else logits.sigmoid()).tolist()
        return [self.window_score(self._names, row, self._exclusive) for row in rows]
