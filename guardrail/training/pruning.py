"""Cutting a quick tier out of a deep one: its first layers, with the parts that do most."""

import torch
from torch import Tensor

from guardrail.encoder.tiered.inputs import Arrays
from guardrail.encoder.tiered.network import Tier
from guardrail.training.probing import inputs_of, standardise_head
from guardrail.training.recipe import Recipe


@torch.no_grad()
def cut_quick_tier(deep: Tier, recipe: Recipe, sample: Arrays) -> Tier:
    """Build a quick tier from the deep one's first layers, keeping what does most on `sample`."""
    whole = deep.shape
    head_size = deep.shape.attention_head_size
    wanted = recipe.head_layers[0] if recipe.head_layers else recipe.quick.layers
    depth = min(wanted, len(deep.layers))
    heads = min(recipe.quick.attention_heads, whole.attention_heads)
    sizes = {
        "global_layers": whole.global_layers[:depth],
        "head_layers": [depth],
        "attention_heads": heads,
        "attention_width": heads * head_size,
        "intermediate": min(recipe.quick.intermediate, whole.intermediate),
    }
    quick = Tier(whole.model_copy(update=sizes))
    names = [f"layers.{i}.{part}" for i in range(depth) for part in ("attention_out", "mlp_out")]
    inputs = inputs_of(deep, map(deep.get_submodule, names), sample)
    state = {k: v for k, v in deep.state_dict().items() if not k.startswith("heads.")}

    def effect(name: str) -> Tensor:
        """How much each input channel of a matrix adds to its output."""
        size: Tensor = inputs[deep.get_submodule(name)].square().mean(0)
        weight: Tensor = state[f"{name}.weight"]
        return size * weight.square().sum(0)

    def keep(channels: Tensor, maker: str, fused: int, reader: str) -> None:
        parts = state[f"{maker}.weight"].chunk(fused)
        state[f"{maker}.weight"] = torch.cat([part[channels] for part in parts])
        state[f"{reader}.weight"] = state[f"{reader}.weight"][:, channels]

    for layer in (f"layers.{index}" for index in range(depth)):
        best = effect(f"{layer}.attention_out").view(-1, head_size).sum(1).topk(heads).indices
        channels = (best[:, None] * head_size + torch.arange(head_size)).flatten()
        keep(channels, f"{layer}.qkv", 3, f"{layer}.attention_out")
        channels = effect(f"{layer}.mlp_out").topk(quick.shape.intermediate).indices
        keep(channels, f"{layer}.mlp_in", 2, f"{layer}.mlp_out")
    quick.load_state_dict(state, strict=False)
    standardise_head(quick, sample)
    return quick
