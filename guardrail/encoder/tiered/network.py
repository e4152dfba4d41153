"""One tier in torch: a ModernBERT that rates a passage and each of its sentences."""

import torch
from torch import Tensor
from torch.nn import functional

from guardrail.encoder.network import Head, Trunk
from guardrail.encoder.shape import MASKED, Shape
from guardrail.encoder.tiered.folder import TieredFolder
from guardrail.encoder.torch_runner import restore


class SpanHead(Head):
    """Rates many spans of one input, each together with the context."""

    def forward(self, hidden: Tensor, sides: Tensor, spans: Tensor) -> Tensor:  # type: ignore[override]
        """Logits [rows, spans, outputs]. The first of `spans` is the context, and gets none."""
        hidden = self.standardised(hidden)
        # A request is pooled in the same way whether it is judged or is the context.
        answered = (spans * sides[:, 1:]).amax(2, keepdim=True)
        scores = self.attention(hidden).transpose(1, 2)
        scores = torch.lerp(scores[:, :1], scores[:, 1:], answered)
        pooled = ((scores + (1 - spans) * MASKED).softmax(-1) * spans) @ hidden
        peaks = (self.peaks(hidden).relu()[:, None] * spans[..., None]).max(2).values
        features = torch.cat([pooled, peaks], dim=-1)
        mixed = self.mix(torch.cat([features * (1 - answered), features * answered], dim=-1))
        both = mixed[:, :1] + mixed[:, 1:] - self.mix.bias
        logits: Tensor = self.out(functional.gelu(both))
        return logits


class Tier(Trunk):
    """The quick or the deep network: token vectors in, logits for each span out."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, SpanHead)

    def forward(self, vectors: Tensor, sides: Tensor, spans: Tensor) -> Tensor:
        """The logits of each span: [rows, spans, outputs]. `Arrays` describes the arguments."""
        hidden = self.run_layers(range(len(self.layers)), self.begin(vectors, sides), sides)
        with torch.autocast(vectors.device.type, enabled=False):
            logits: Tensor = self.heads[0](hidden.float(), sides, spans)
        return logits


def restore_tiers(folder: TieredFolder) -> list[Tier]:
    """Load a folder's weights into torch networks: the quick tier, then the deep one."""
    tiers = zip(folder.manifest.shapes, folder.graph_paths, strict=True)
    return [restore(Tier(shape), [path]) for shape, path in tiers]
