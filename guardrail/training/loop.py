"""The optimisation loop, with checkpoints."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from guardrail.encoder.batch import to_arrays
from guardrail.encoder.network import Network
from guardrail.encoder.shape import FIRST_CATEGORY_LOGIT, REQUEST_LOGIT, RESPONSE_LOGIT
from guardrail.errors import TrainingError
from guardrail.training.recipe import Recipe
from guardrail.training.sampling import Batch, Step

_CHECKPOINT_SECONDS = 60
_WARM_UP_SHARE = 0.05
_SMOOTHING = 0.01
_SHALLOW_HEAD_WEIGHT = 0.3


def fit(
    network: Network,
    steps: list[Step],
    recipe: Recipe,
    checkpoint: Path,
    run_digest: str,
    device: torch.device,
    on_step: Callable[[int, int], None],
) -> None:
    """Train in place, going on from `checkpoint` if it exists."""
    network.to(device).train()
    optimiser = _optimiser(network, recipe)
    peak_rates = [group["lr"] for group in optimiser.param_groups]
    done = _restore(network, optimiser, checkpoint, run_digest) if checkpoint.exists() else 0
    rows_a_step = sum(len(batch) for step in steps for batch in step) / len(steps)
    saved_at = time.monotonic()
    for index in range(done, len(steps)):
        torch.manual_seed(recipe.seed * 1_000_003 + index)
        for group, peak in zip(optimiser.param_groups, peak_rates, strict=True):
            group["lr"] = peak * _schedule(index, len(steps))
        for batch in steps[index]:
            ids, sides = (torch.from_numpy(a).to(device) for a in to_arrays([w for w, _ in batch]))
            with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
                logits = network(ids, sides)
            loss = _loss(logits, batch) / rows_a_step
            torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        optimiser.zero_grad()
        if index in (0, len(steps) - 1) or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            _save(network, optimiser, checkpoint, run_digest, index + 1)
            saved_at = time.monotonic()
        on_step(index + 1, len(steps))
    network.cpu().eval()


def _schedule(index: int, steps: int) -> float:
    warm_up = max(1.0, steps * _WARM_UP_SHARE)
    return min((index + 1) / warm_up, 1.0, (steps - index) / max(1.0, steps - warm_up))


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported())
    # Emulated bfloat16 is far slower than float32.
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def _optimiser(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    depth = len(network.layers)
    groups = [
        {
            "params": list(layer.parameters()),
            "lr": recipe.learning_rate * recipe.layer_decay ** (depth - 1 - index),
        }
        for index, layer in enumerate(network.layers)
    ]
    new = [network.response_marker, *network.heads.parameters()]
    groups.append({"params": new, "lr": recipe.head_learning_rate})
    network.embedding_norm.requires_grad_(False)
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.01, fused=True)


def _loss(logits: Tensor, batch: Batch) -> Tensor:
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
    by_head = torch.tensor([_SHALLOW_HEAD_WEIGHT] * (heads - 1) + [1.0])
    scale = (weights[:, None] * by_head[:, None]).to(logits.device)
    return cross_entropy(logits, targets, weight=scale, reduction="sum")


def _save(
    network: Network, optimiser: torch.optim.Optimizer, path: Path, run_digest: str, done: int
) -> None:
    state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
    partial = path.with_suffix(".partial")
    torch.save({"version": 1, "run": run_digest, "done": done, **state}, partial)
    partial.replace(path)


def _restore(network: Network, optimiser: torch.optim.Optimizer, path: Path, digest: str) -> int:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch passes on whatever its unpickler or zip reader raised
        raise TrainingError(f"{path} is damaged; delete it to start again") from error
    if state["run"] != digest:
        raise TrainingError(
            f"{path} belongs to a run with other data or settings; delete it or change --out"
        )
    network.load_state_dict(state["network"])
    optimiser.load_state_dict(state["optimiser"])
    return int(state["done"])
