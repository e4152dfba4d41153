"""The manifest and files of a folder of format version 2."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from guardrail.encoder.folder import (
    MANIFEST,
    NEWEST_FORMAT,
    BaseManifest,
    read_files,
    read_versioned,
)
from guardrail.encoder.quantise import Floats
from guardrail.encoder.shape import Shape
from guardrail.encoder.tiered.inputs import Embedding, Frame
from guardrail.encoder.tokens import TextTokenizer
from guardrail_policies.evidence import Record, Signal, Thresholds

GRAPHS = ("quick.onnx", "deep.onnx")
QUICK, DEEP = range(len(GRAPHS))
QUICK_CONTEXT_TOKENS = 32
DEEP_CONTEXT_TOKENS = 72

Question = Literal["response", "request", "injection", "planted_injection", "self_harm"]
"""What is asked of a passage: harm in either role, or a signal. Planted is in a tool result."""


class Gauge(Record):
    """How the tiers' logits for one question become a probability."""

    scale: float = 1.0
    bias: float = 0.0
    release_below: float | None = None
    """Where the quick tier's logit is lower, the deep tier is not asked."""
    thresholds: Thresholds

    def calibrated(self, logit: float) -> float:
        """A raw logit on the fitted scale, where its sigmoid is a probability."""
        return self.scale * logit + self.bias


class TieredManifest(BaseManifest):
    """The content of `model.json` in format version 2."""

    format_version: Literal[2] = 2
    quick: Shape
    deep: Shape
    frame: Frame
    quick_share: float
    request_weight: float
    gauges: dict[Question, Gauge]
    """A signal that was not trained has none."""
    languages: tuple[str, ...] = ()

    @property
    def shapes(self) -> tuple[Shape, Shape]:
        """The quick tier's shape, then the deep tier's."""
        return self.quick, self.deep

    @property
    def signals(self) -> tuple[Signal, ...]:
        """The signals that the model was trained to score."""
        trained: dict[Signal, bool] = {
            "injection": {"injection", "planted_injection"} <= self.gauges.keys(),
            "self_harm": "self_harm" in self.gauges,
        }
        return tuple(name for name, known in trained.items() if known)


@dataclass(frozen=True)
class TieredFolder:
    """A model folder of format version 2, with its tokenizer and tables loaded."""

    path: Path
    manifest: TieredManifest
    tokenizer: TextTokenizer
    embedding: Embedding
    familiarity: Floats

    @classmethod
    def open(cls, path: Path) -> "TieredFolder":
        """Read a folder, checking each file against its digest."""
        manifest = read_versioned(path / MANIFEST, TieredManifest, NEWEST_FORMAT)
        tables = ["embedding", "embedding_scales", "familiarity"]
        tokenizer, (packed, scales, familiarity) = read_files(path, manifest, GRAPHS, tables)
        embedding = Embedding(packed, scales, manifest.frame)
        return cls(path, manifest, tokenizer, embedding, familiarity.astype(np.float32))

    @property
    def graph_paths(self) -> list[Path]:
        """The quick tier's ONNX file, then the deep tier's."""
        return [self.path / name for name in GRAPHS]

    def half_precision_graphs(self) -> list[bytes]:
        """Both tiers rebuilt in float16, for CUDA."""
        from guardrail.encoder.graph import read_weights
        from guardrail.encoder.tiered.graph import build_tier

        tiers = zip(self.manifest.shapes, self.graph_paths, strict=True)
        return [build_tier(shape, read_weights([path]), "float16") for shape, path in tiers]
