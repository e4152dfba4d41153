"""Preparing a trained network for int8, after SmoothQuant (Xiao et al. 2023)."""

import torch
from torch import Tensor, nn

from guardrail.encoder.network import Layer
from guardrail.encoder.tiered.inputs import Arrays
from guardrail.encoder.tiered.network import Tier
from guardrail.training.probing import inputs_of


@torch.no_grad()
def balance_channels(tier: Tier, sample: Arrays) -> None:
    """Shrink each outsized channel where it is made, and grow the weights that read it to match.

    The float network computes the same as before. But a token's largest channel sets its int8
    step, so the others are rounded more finely.
    """
    makers = {
        reader: maker
        for layer in tier.layers
        if isinstance(layer, Layer)
        for reader, maker in _makers(layer).items()
    }
    for reader, tokens in inputs_of(tier, makers, sample).items():
        maker = makers[reader]
        weight = reader.get_parameter("weight")
        sizes = nn.functional.normalize(tokens, dim=-1).pow(4).mean(0).pow(0.25)
        # A channel that is quiet in this sample may not be quiet in other text.
        size = sizes.clamp(min=float(sizes.median()) / 4 + 1e-9)
        scale = (size / weight.norm(dim=0).clamp(min=1e-9)).sqrt()
        scale /= scale.median()
        weight.mul_(scale)
        maker.div_(scale.view(-1, *[1] * (maker.dim() - 1)))


def _makers(layer: Layer) -> dict[nn.Module, Tensor]:
    """For each matrix, the weights that scale its input channel by channel."""
    _, gate = layer.mlp_in.weight.chunk(2)
    makers: dict[nn.Module, Tensor] = {layer.mlp_out: gate}
    makers[layer.mlp_in] = layer.mlp_norm.get_parameter("weight")
    if isinstance(layer.attention_norm, nn.LayerNorm):
        makers[layer.qkv] = layer.attention_norm.weight
    return makers
