"""What training minimises. `logits` is always [rows, spans, outputs]."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from guardrail.encoder.shape import MASKED, REQUEST_LOGIT, RESPONSE_LOGIT, Shape
from guardrail.encoder.tiered.opinions import SHARPNESS
from guardrail.training.sampling import Batch

_SMOOTHING = 0.003
_REQUEST_WEIGHT = 0.7
_CONTEXT_WEIGHT = 0.15
_CATEGORY_WEIGHT = 0.08
_SIGNAL_WEIGHT = 0.6
_WHOLE_WEIGHT = 0.4
_SENTENCE_WEIGHT = 0.5
_TEACHER_SHARE = 0.6
_TEACHER_SPAN_WEIGHT = 0.3


def batch_loss(logits: Tensor, batch: Batch, shape: Shape) -> Tensor:
    """The loss of a batch, summed over its rows.

    A passage's logit is a soft maximum over its spans, so one sentence can carry it. Where the
    place of the harm is known, those sentences must carry it and the others must not.
    """
    targets, weights = (tensor.to(logits.device) for tensor in _labels(batch, shape))
    real, suspect, clean = (mask.to(logits.device) for mask in _span_masks(batch, logits.shape[1]))
    # Categories and the context's label are about the passage as a whole.
    by_span = torch.ones_like(targets)
    by_span[:, shape.category_logits] = 0
    answers = [item.tokens.context is not None for item in batch]
    by_span[answers, REQUEST_LOGIT] = 0

    def passage_logits(of: Tensor) -> Tensor:
        return torch.lerp(of[:, 0], _soft_maximum(of, real), by_span)

    soft_targets = targets.clamp(_SMOOTHING, 1 - _SMOOTHING)
    loss = logits.new_zeros(())
    if any(item.teacher is not None for item in batch):
        teacher, taught = (tensor.to(logits.device) for tensor in _teacher(batch, logits.shape))
        share = _TEACHER_SHARE * taught[:, None]
        soft_targets = torch.lerp(soft_targets, passage_logits(teacher).sigmoid(), share)
        each_span = (weights * by_span * taught[:, None])[:, None] * real / real.sum(1, True).sqrt()
        loss = _TEACHER_SPAN_WEIGHT * _summed(logits, teacher.sigmoid(), each_span)
    loss = loss + _summed(passage_logits(logits), soft_targets, weights)
    several = (real.sum(1) > 1) * by_span
    loss = loss + _summed(logits[:, 0], soft_targets, _WHOLE_WEIGHT * weights * several)

    placed = _SENTENCE_WEIGHT * weights * by_span * targets * clean.amax(1)
    loss = loss + _summed(_soft_maximum(logits, suspect), soft_targets, placed)
    return loss + _summed(_soft_maximum(logits, clean), torch.zeros_like(targets), placed / 2)


def _summed(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return cross_entropy(logits, targets, weight=weights, reduction="sum")


def _soft_maximum(logits: Tensor, mask: Tensor) -> Tensor:
    return (SHARPNESS * logits + (1 - mask) * MASKED).logsumexp(1) / SHARPNESS


def _labels(batch: Batch, shape: Shape) -> tuple[Tensor, Tensor]:
    """Targets and weights, [rows, outputs]. An unknown label has no weight."""
    targets = np.zeros((len(batch), shape.head_outputs), np.float32)
    weights = np.zeros_like(targets)
    for row, item in enumerate(batch):
        example = item.example
        labels = [
            (shape.signal_logit(n), getattr(example, n), _SIGNAL_WEIGHT) for n in shape.signals
        ]
        if example.role == "request":
            labels.append((REQUEST_LOGIT, example.harmful, _REQUEST_WEIGHT))
        else:
            labels.append((RESPONSE_LOGIT, example.harmful, 1.0))
            labels.append((REQUEST_LOGIT, example.request_harmful, _CONTEXT_WEIGHT))
        for column, label, weight in labels:
            if label is not None:
                targets[row, column] = label
                weights[row, column] = weight * example.weight
        if example.categories is not None:
            targets[row, shape.category_logits] = example.categories
            weights[row, shape.category_logits] = _CATEGORY_WEIGHT
    return torch.from_numpy(targets), torch.from_numpy(weights)


def _span_masks(batch: Batch, spans: int) -> tuple[Tensor, ...]:
    """Which spans exist, which sentences are suspect and which are clean: each [rows, spans, 1]."""
    masks = np.zeros((3, len(batch), spans, 1), np.float32)
    for row, item in enumerate(batch):
        count = item.tokens.span_count
        masks[0, row, :count] = 1
        if count > 1:
            masks[1, row, 1:count, 0] = item.suspects
            masks[2, row, 1:count] = 1 - masks[1, row, 1:count]
    return torch.from_numpy(masks).unbind()


def _teacher(batch: Batch, size: torch.Size) -> tuple[Tensor, Tensor]:
    """The teacher's logits, padded to `size`, and 1 for each row that has them."""
    logits = torch.zeros(size)
    for row, item in enumerate(batch):
        if item.teacher is not None:
            logits[row, : len(item.teacher)] = torch.from_numpy(item.teacher)
    return logits, torch.tensor([float(item.teacher is not None) for item in batch])
