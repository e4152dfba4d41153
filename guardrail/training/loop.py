"""The optimisation loop, with checkpoints."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from guardrail.encoder.quantise import Floats
from guardrail.encoder.tiered.network import Tier
from guardrail.training import checkpoints
from guardrail.training.losses import batch_loss
from guardrail.training.sampling import Batch, Step
from guardrail.training.workers import Workers

_CHECKPOINT_SECONDS = 60
_WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Rates:
    """A tier's learning rates. Each layer's is `layer_decay` times that of the one above."""

    top_layer: float
    layer_decay: float
    head: float
    frozen_layers: int = 0


def fit(
    tier: Tier,
    steps: list[Step],
    rates: Rates,
    workers: Workers,
    checkpoint: Path,
    on_step: Callable[[int, int], None],
) -> list[Floats]:
    """Train in place, going on from `checkpoint` if it exists.

    Returns the logits of every batch, as they were just before the tier learnt from it.
    """
    digest = _digest(tier, steps, rates)
    optimiser = _optimiser(tier.to(workers.device), rates)
    peak_rates = [group["lr"] for group in optimiser.param_groups]
    done = 0
    seen = []
    if state := checkpoints.load(checkpoint, digest):
        tier.load_state_dict(state["tier"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["done"]
        seen = state["seen"]
    working = workers.working_copy(tier)
    masters = _trainable(tier)
    copies = _trainable(working)
    rows_a_step = sum(len(batch) for step in steps for batch in step) / len(steps)
    saved_at = time.monotonic()
    for index in range(done, len(steps)):
        results = list(workers.pool.map(partial(_learn, workers, working), steps[index]))
        seen += [logits for logits, _ in results]
        for group, peak in zip(optimiser.param_groups, peak_rates, strict=True):
            group["lr"] = peak * _schedule(index, len(steps))
        gradients = [own for _, own in results]
        workers.pool.submit(_update, optimiser, masters, copies, gradients, rows_a_step).result()
        if index in (0, len(steps) - 1) or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            weights = {"tier": tier.state_dict(), "optimiser": optimiser.state_dict()}
            checkpoints.save(checkpoint, digest, done=index + 1, seen=seen, **weights)
            saved_at = time.monotonic()
        on_step(index + 1, len(steps))
    tier.cpu().zero_grad()
    return [logits.numpy() for logits in seen]


def _learn(workers: Workers, working: Tier, batch: Batch) -> tuple[Tensor, tuple[Tensor, ...]]:
    """One batch's logits and gradients."""
    logits = workers.forward(working, [item.tokens for item in batch])
    loss = batch_loss(logits, batch, working.shape)
    return logits.detach().cpu(), torch.autograd.grad(loss, _trainable(working))


@torch.no_grad()
def _update(
    optimiser: torch.optim.Optimizer,
    masters: list[Tensor],
    copies: list[Tensor],
    gradients: list[tuple[Tensor, ...]],
    rows: float,
) -> None:
    """Sum the batches' gradients, step the optimiser, and refresh the working copy's weights."""
    for master, (total, *others) in zip(masters, zip(*gradients, strict=True), strict=True):
        for other in others:
            total += other
        if master.grad is None:
            master.grad = torch.empty_like(master)
        master.grad.copy_(total).div_(rows)
    torch.nn.utils.clip_grad_norm_(masters, 2.0)
    optimiser.step()
    for master, working in zip(masters, copies, strict=True):
        working.copy_(master)


def _trainable(tier: Tier) -> list[Tensor]:
    return [parameter for parameter in tier.parameters() if parameter.requires_grad]


def _schedule(index: int, steps: int) -> float:
    """The share of the peak learning rate at a step: a linear warm-up, then a linear decay."""
    warm_up = max(1.0, steps * _WARM_UP_SHARE)
    return min((index + 1) / warm_up, 1.0, (steps - index) / max(1.0, steps - warm_up))


def _optimiser(tier: Tier, rates: Rates) -> torch.optim.Optimizer:
    tier.requires_grad_(False)
    depth = len(tier.layers)
    groups = [
        {
            "params": list(tier.layers[index].requires_grad_().parameters()),
            "lr": rates.top_layer * rates.layer_decay ** (depth - 1 - index),
        }
        for index in range(rates.frozen_layers, depth)
    ]
    new: list[Tensor] = list(tier.heads.requires_grad_().parameters())
    if not rates.frozen_layers:  # its gradient would have to pass through every layer
        new.append(tier.response_marker.requires_grad_())
    groups.append({"params": new, "lr": rates.head})
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.01, fused=True)


def _digest(tier: Tier, steps: list[Step], rates: Rates) -> str:
    """Identifies a run by what decides its weights, so other settings may change on resuming."""
    digest = hashlib.sha256(repr((tier.shape.model_dump(), rates)).encode())
    digest.update(tier.embedding_norm.get_parameter("weight").detach().numpy().tobytes())
    for item in (item for step in steps for batch in step for item in batch):
        digest.update(ascii((item.tokens, item.example)).encode())
    return digest.hexdigest()
