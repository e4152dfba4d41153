"""The optimisation loop, with checkpoints."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from guardrail.encoder.batch import to_arrays
from guardrail.encoder.network import Network
from guardrail.encoder.windows import Window
from guardrail.errors import TrainingError
from guardrail.training.losses import disguise_loss, label_loss
from guardrail.training.recipe import Recipe
from guardrail.training.sampling import Step

_CHECKPOINT_SECONDS = 60
_WARM_UP_SHARE = 0.05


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
    rate = partial(_rate, network, device)
    saved_at = time.monotonic()
    for index in range(done, len(steps)):
        torch.manual_seed(recipe.seed * 1_000_003 + index)
        for group, peak in zip(optimiser.param_groups, peak_rates, strict=True):
            group["lr"] = peak * _schedule(index, len(steps))
        for batch in steps[index]:
            logits = _forward(network, device, [window for window, _ in batch])
            slips = disguise_loss(logits, batch, rate, recipe.request_weight)
            loss = label_loss(logits, batch) + slips
            torch.autograd.backward(loss / rows_a_step)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        optimiser.zero_grad()
        if index in (0, len(steps) - 1) or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            _save(network, optimiser, checkpoint, run_digest, index + 1)
            saved_at = time.monotonic()
        on_step(index + 1, len(steps))
    network.cpu().eval()


def _forward(network: Network, device: torch.device, windows: Sequence[Window]) -> Tensor:
    ids, sides = (torch.from_numpy(array).to(device) for array in to_arrays(windows))
    with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
        logits: Tensor = network(ids, sides)
    return logits


def _rate(network: Network, device: torch.device, windows: Sequence[Window]) -> Tensor:
    """Logits with no dropout and no gradient."""
    with torch.no_grad():
        logits = _forward(network.eval(), device, windows)
    network.train()
    return logits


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


def _save(
    network: Network, optimiser: torch.optim.Optimizer, path: Path, run_digest: str, done: int
) -> None:
    state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
    unfinished = path.with_suffix(".partial")
    torch.save({"version": 1, "run": run_digest, "done": done, **state}, unfinished)
    unfinished.replace(path)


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
