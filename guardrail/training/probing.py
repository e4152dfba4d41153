"""Looking inside a tier while it reads a sample."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from guardrail.encoder.tiered.inputs import Arrays
from guardrail.encoder.tiered.network import Tier


@torch.no_grad()
def inputs_of(tier: Tier, parts: Iterable[nn.Module], sample: Arrays) -> dict[nn.Module, Tensor]:
    """Run the tier on `sample`, and return the input that each part got: [tokens, width]."""
    real = torch.from_numpy(sample.sides).sum(1) > 0
    seen: dict[nn.Module, Tensor] = {}

    def keep(part: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen[part] = inputs[0][real]

    hooks = [part.register_forward_pre_hook(keep) for part in parts]
    tier(*map(torch.from_numpy, sample))
    for hook in hooks:
        hook.remove()
    return seen


def standardise_head(tier: Tier, sample: Arrays) -> None:
    """Scale the head's input on a sample: a few huge dimensions drown the rest otherwise."""
    for head, tokens in inputs_of(tier, tier.heads, sample).items():
        head.get_buffer("centre").copy_(tokens.mean(0))
        head.get_buffer("spread").copy_(tokens.std(0) + 1e-3)
