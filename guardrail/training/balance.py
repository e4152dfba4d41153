"""Preparing a trained network for int8, after SmoothQuant (Xiao et al. 2023)."""

import torch
from torch import Tensor, nn

from guardrail.encoder.network import Layer, Network


@torch.no_grad()
def balance_channels(network: Network, ids: Tensor, sides: Tensor) -> None:
    """Shrink each outsized channel where it is made, and grow the weights that read it to match.

    The float network computes the same as before. But a token's largest channel sets its int8
    step, so the others are rounded more finely.
    """
    makers = {
        reader: maker
        for layer in network.layers
        if isinstance(layer, Layer)
        for reader, maker in _makers(layer).items()
    }
    sizes: dict[nn.Module, Tensor] = {}

    def measure(reader: nn.Module, tokens: Tensor) -> None:
        sizes[reader] = nn.functional.normalize(tokens, dim=-1).pow(4).mean(0).pow(0.25)

    network.visit_inputs(makers, measure, ids, sides)
    for reader, maker in makers.items():
        # A channel that is quiet in this sample may not be quiet in other text.
        size = sizes[reader].clamp(min=float(sizes[reader].median()) / 4 + 1e-9)
        scale = (size / reader.weight.norm(dim=0).clamp(min=1e-9)).sqrt()
        scale /= scale.median()
        reader.weight.mul_(scale)
        maker.div_(scale.view(-1, *[1] * (maker.dim() - 1)))


def _makers(layer: Layer) -> dict[nn.Linear, Tensor]:
    """For each matrix, the weights that scale its input channel by channel."""
    _, gate = layer.mlp_in.weight.chunk(2)
    makers = {layer.mlp_in: layer.mlp_norm.get_parameter("weight"), layer.mlp_out: gate}
    if isinstance(layer.attention_norm, nn.LayerNorm):
        makers[layer.qkv] = layer.attention_norm.weight
    return makers
