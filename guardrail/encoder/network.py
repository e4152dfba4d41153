"""ModernBERT in torch, with a safety head at several depths.

It is written out because a head must be able to stop the network early, and because this
form trains faster on a CPU than the general one in transformers.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from guardrail.encoder.shape import MASKED, Shape


class Layer(nn.Module):
    def __init__(self, shape: Shape, index: int) -> None:
        super().__init__()
        width = shape.width
        self.heads = shape.attention_heads
        self.attention_norm = _norm(shape) if index else nn.Identity()
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.mlp_norm = _norm(shape)
        self.mlp_in = nn.Linear(width, 2 * shape.intermediate, bias=False)
        self.mlp_out = nn.Linear(shape.intermediate, width, bias=False)

    def forward(self, hidden: Tensor, bias: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        rows, length, width = hidden.shape
        qkv = self.qkv(self.attention_norm(hidden)).view(rows, length, 3, self.heads, -1)
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        cos, sin = cos.to(qkv.dtype), sin.to(qkv.dtype)
        attended = _attend(_rotate(query, cos, sin), _rotate(key, cos, sin), value, bias)
        hidden = hidden + self.attention_out(attended.transpose(1, 2).reshape(rows, length, width))
        signal, gate = self.mlp_in(self.mlp_norm(hidden)).chunk(2, dim=-1)
        out: Tensor = hidden + self.mlp_out(functional.gelu(signal.contiguous()) * gate)
        return out


class Head(nn.Module):
    """Pools request and response apart. Attention and max pooling let one sentence stand out."""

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

    def forward(self, hidden: Tensor, sides: Tensor) -> Tensor:
        """`sides` is [rows, 2, length]: 1 where a token belongs to the request, or the response."""
        hidden = (hidden - self.centre) / self.spread
        hidden = functional.layer_norm(hidden, hidden.shape[-1:], eps=self.epsilon)
        weights = (self.attention(hidden).transpose(1, 2) + (1 - sides) * MASKED).softmax(-1)
        pooled = (weights * sides) @ hidden
        peaks = (self.peaks(hidden).relu()[:, None] * sides[..., None]).amax(2)
        features = torch.cat([pooled, peaks], dim=-1).flatten(1)
        features = functional.dropout(features, 0.1, self.training)
        logits: Tensor = self.out(functional.gelu(self.mix(features)))
        return logits


class Network(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.vocabulary, shape.width).requires_grad_(False)
        self.embedding_norm = _norm(shape)
        self.response_marker = nn.Parameter(torch.zeros(shape.width))
        self.layers = nn.ModuleList(Layer(shape, i) for i in range(len(shape.global_layers)))
        self.heads = nn.ModuleList(Head(shape) for _ in shape.head_layers)

    def forward(self, ids: Tensor, sides: Tensor) -> Tensor:
        """Logits of every head: [rows, heads, outputs]."""
        state, logits = ids, []
        for index in range(len(self.heads)):
            state, head_logits = self.stage(index, state, sides)
            logits.append(head_logits)
        return torch.stack(logits, dim=1)

    def stage(self, index: int, state: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        """The layers up to one head. The first stage takes ids, and the rest a hidden state."""
        shape, hidden = self.shape, state
        if index == 0:
            hidden = self.embedding_norm(self.embedding(state))
            hidden = hidden + sides[:, 1, :, None] * self.response_marker
        positions = torch.arange(state.shape[1], device=state.device)
        padding = (1 - sides.sum(1))[:, None, None, :] * MASKED
        distant = (positions[:, None] - positions).abs() > shape.local_radius
        reach = {
            True: (padding, *self._rotation(positions, shape.global_theta)),
            False: (padding + distant * MASKED, *self._rotation(positions, shape.local_theta)),
        }
        for layer in shape.stage_layers(index):
            hidden = self.layers[layer](hidden, *reach[shape.global_layers[layer]])
        with torch.autocast(state.device.type, enabled=False):
            return hidden, self.heads[index](hidden.float(), sides)

    @torch.no_grad()
    def visit_inputs(
        self,
        parts: Iterable[nn.Module],
        visit: Callable[[nn.Module, Tensor], None],
        ids: Tensor,
        sides: Tensor,
    ) -> None:
        """Run a sample, and show `visit` the tokens that each part is about to read."""
        real = sides.sum(1) > 0
        hooks = [
            part.register_forward_pre_hook(lambda part, inputs: visit(part, inputs[0][real]))
            for part in parts
        ]
        self(ids, sides)
        for hook in hooks:
            hook.remove()

    def standardise_heads(self, ids: Tensor, sides: Tensor) -> None:
        """Scale each head's input on a sample: a few huge dimensions drown the rest otherwise."""

        def measure(head: nn.Module, tokens: Tensor) -> None:
            head.get_buffer("centre").copy_(tokens.mean(0))
            head.get_buffer("spread").copy_(tokens.std(0) + 1e-3)

        self.visit_inputs(self.heads, measure, ids, sides)

    def _rotation(self, positions: Tensor, theta: float) -> tuple[Tensor, Tensor]:
        size = self.shape.width // self.shape.attention_heads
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
