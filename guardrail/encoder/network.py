"""ModernBERT in torch: what the networks of both model formats share.

It is written out because layers are pruned and run apart, and because this
form trains faster on a CPU than the general one in transformers.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from guardrail.encoder.shape import MASKED, Shape


class Layer(nn.Module):
    """One transformer layer: rotary attention, then a gated MLP."""

    def __init__(self, shape: Shape, index: int) -> None:
        super().__init__()
        width = shape.width
        attention_width = shape.attention_heads * shape.attention_head_size
        self.heads = shape.attention_heads
        self.activation = nn.GELU() if shape.activation == "gelu" else nn.SiLU()
        self.attention_norm = _norm(shape) if index else nn.Identity()
        self.qkv = nn.Linear(width, 3 * attention_width, bias=False)
        self.attention_out = nn.Linear(attention_width, width, bias=False)
        self.mlp_norm = _norm(shape)
        self.mlp_in = nn.Linear(width, 2 * shape.intermediate, bias=False)
        self.mlp_out = nn.Linear(shape.intermediate, width, bias=False)

    def forward(self, hidden: Tensor, bias: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """The next hidden state. `bias` masks attention; `cos` and `sin` encode positions."""
        rows, length, _ = hidden.shape
        qkv = self.qkv(self.attention_norm(hidden)).view(rows, length, 3, self.heads, -1)
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        cos = cos.to(qkv.dtype)
        sin = sin.to(qkv.dtype)
        attended = _attend(_rotate(query, cos, sin), _rotate(key, cos, sin), value, bias)
        hidden = hidden + self.attention_out(attended.transpose(1, 2).reshape(rows, length, -1))
        signal, gate = self.mlp_in(self.mlp_norm(hidden)).chunk(2, dim=-1)
        out: Tensor = hidden + self.mlp_out(self.activation(signal.contiguous()) * gate)
        return out


class Head(nn.Module):
    """Turns a hidden state into logits for harm, categories and signals.

    It pools the request and the response apart. Attention and max pooling let one sentence stand
    out.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.epsilon = shape.norm_epsilon
        self.register_buffer("centre", torch.zeros(shape.width))
        self.register_buffer("spread", torch.ones(shape.width))
        self.attention = nn.Linear(shape.width, 2, bias=False)
        self.peaks = nn.Linear(shape.width, shape.head_width)
        self.mix = nn.Linear(2 * (shape.width + shape.head_width), shape.head_width)
        self.out = nn.Linear(shape.head_width, shape.head_outputs)
        nn.init.zeros_(self.attention.weight)

    def standardised(self, hidden: Tensor) -> Tensor:
        """The hidden state centred, scaled and normalised, so that no dimension drowns others."""
        hidden = (hidden - self.centre) / self.spread
        return functional.layer_norm(hidden, hidden.shape[-1:], eps=self.epsilon)

    def forward(self, hidden: Tensor, sides: Tensor) -> Tensor:
        """The logits of each row: [rows, outputs].

        `sides` is [rows, 2, length]: 1 where a token belongs to the request, or the response.
        """
        hidden = self.standardised(hidden)
        weights = (self.attention(hidden).transpose(1, 2) + (1 - sides) * MASKED).softmax(-1)
        pooled = (weights * sides) @ hidden
        peaks = (self.peaks(hidden).relu()[:, None] * sides[..., None]).amax(2)
        features = torch.cat([pooled, peaks], dim=-1).flatten(1)
        logits: Tensor = self.out(functional.gelu(self.mix(features)))
        return logits


class Trunk(nn.Module):
    """The layers and heads, from token vectors on."""

    def __init__(self, shape: Shape, head: type[Head]) -> None:
        super().__init__()
        self.shape = shape
        self.embedding_norm = _norm(shape)
        self.response_marker = nn.Parameter(torch.zeros(shape.width))
        self.layers = nn.ModuleList(Layer(shape, i) for i in range(len(shape.global_layers)))
        self.heads = nn.ModuleList(head(shape) for _ in shape.head_layers)

    def begin(self, vectors: Tensor, sides: Tensor) -> Tensor:
        """The first hidden state: normalised token vectors, with those of the response marked."""
        hidden: Tensor = self.embedding_norm(vectors)
        return hidden + sides[:, 1, :, None] * self.response_marker

    def run_layers(self, layers: Iterable[int], hidden: Tensor, sides: Tensor) -> Tensor:
        """Pass the hidden state through the layers with these indices."""
        shape = self.shape
        positions = torch.arange(hidden.shape[1], device=hidden.device)
        padding = (1 - sides.sum(1))[:, None, None, :] * MASKED
        distant = (positions[:, None] - positions).abs() > shape.local_radius
        reach = {
            True: (padding, *self._rotation(positions, shape.global_theta)),
            False: (padding + distant * MASKED, *self._rotation(positions, shape.local_theta)),
        }
        for layer in layers:
            hidden = self.layers[layer](hidden, *reach[shape.global_layers[layer]])
        return hidden

    def _rotation(self, positions: Tensor, theta: float) -> tuple[Tensor, Tensor]:
        size = self.shape.attention_head_size
        steps = torch.arange(0, size, 2, device=positions.device) / size
        angles = positions[:, None] * theta**-steps
        return angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], dim=-1)


def _norm(shape: Shape) -> nn.Module:
    return nn.LayerNorm(shape.width, eps=shape.norm_epsilon, bias=False)


def _rotate(vectors: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    return vectors * cos + vectors.roll(vectors.shape[-1] // 2, dims=-1) * signed_sin


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    if query.is_cpu and query.dtype == torch.bfloat16:
        # On a CPU the fused kernel is about twice as slow as this in bfloat16.
        scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
        attended: Tensor = scores.add_(bias.to(scores.dtype)).softmax(-1) @ value
        return attended
    return functional.scaled_dot_product_attention(query, key, value, attn_mask=bias)
