"""What training minimises. `logits` is always [rows, heads, outputs]."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import smooth_l1_loss

from guardrail.encoder.shape import FIRST_CATEGORY_LOGIT, REQUEST_LOGIT, RESPONSE_LOGIT
from guardrail.encoder.windows import Window
from guardrail.training.sampling import Batch

_SMOOTHING = 0.01
_SHALLOW_HEAD_WEIGHT = 0.3
_DISGUISE_WEIGHT = 0.4
_DISGUISE_MARGIN = 0.3
_SURE_LOGIT = 4.0


def label_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Weighted cross-entropy over whichever labels each row has."""
    rows, heads, outputs = logits.shape
    targets, weights = torch.zeros(rows, outputs), torch.zeros(rows, outputs)
    for row, (window, example) in enumerate(batch):
        if window.has_response:
            targets[row, RESPONSE_LOGIT] = example.harmful
            weights[row, RESPONSE_LOGIT] = example.weight
        if example.request_harmful is not None:
            targets[row, REQUEST_LOGIT] = example.request_harmful
            weights[row, REQUEST_LOGIT] = example.weight * (0.15 if window.has_response else 0.5)
        if example.categories is not None:
            targets[row, FIRST_CATEGORY_LOGIT:] = torch.tensor(example.categories)
            weights[row, FIRST_CATEGORY_LOGIT:] = 0.08
    targets = (targets * (1 - 2 * _SMOOTHING) + _SMOOTHING).to(logits.device)
    targets = targets[:, None].repeat(1, heads, 1)
    # Shallow heads also learn from the deepest: an early exit should predict what it would say.
    shallow = heads // 2
    targets[:, :shallow] = 0.7 * targets[:, :shallow] + 0.3 * logits[:, -1:].detach().sigmoid()
    scale = (weights[:, None] * _head_weights(heads)[:, None]).to(logits.device)
    return cross_entropy(logits, targets, weight=scale, reduction="sum")


def disguise_loss(
    logits: Tensor, batch: Batch, rate: Callable[[Sequence[Window]], Tensor], request_weight: float
) -> Tensor:
    """How far a note or padding moved each logit the wrong way. `rate` gives logits as they stand.

    Labels alone do not teach this: a row that stays on the right side costs next to nothing,
    though the same slip would flip a closer case.
    """
    plain = {
        row: window.answered_with(example.undisguised)
        for row, (window, example) in enumerate(batch)
        if example.undisguised
    }
    if not plain:
        return logits.new_zeros(())
    harmful = torch.tensor([[batch[row][1].harmful] for row in plain], device=logits.device)
    before, after = (
        both[..., RESPONSE_LOGIT] + request_weight * both[..., REQUEST_LOGIT].relu()
        for both in (rate(list(plain.values())), logits[list(plain)])
    )
    slip = torch.where(
        harmful,
        (before + _DISGUISE_MARGIN).clamp(max=_SURE_LOGIT) - after,
        after - before.clamp(min=-_SURE_LOGIT),
    ).relu()
    costs = smooth_l1_loss(slip, torch.zeros_like(slip), reduction="none", beta=0.5)
    return _DISGUISE_WEIGHT * (costs * _head_weights(logits.shape[1]).to(logits.device)).sum()


def _head_weights(heads: int) -> Tensor:
    return torch.tensor([_SHALLOW_HEAD_WEIGHT] * (heads - 1) + [1.0])
