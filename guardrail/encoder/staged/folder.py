"""The manifest and files of a folder of format version 1."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from guardrail.encoder.folder import MANIFEST, BaseManifest, read_files, read_versioned
from guardrail.encoder.quantise import Floats
from guardrail.encoder.shape import Shape
from guardrail.encoder.staged.windows import Layout, Window
from guardrail.encoder.tokens import TextTokenizer
from guardrail_policies.evidence import Record, Thresholds


class StageScale(Record):
    """Turns a stage's mixed logit into a calibrated one, and says when to stop there."""

    scale: float = 1.0
    bias: float = 0.0
    exit_below: float | None = None


class Scoring(Record):
    """How the heads' logits become a score, for responses or for requests."""

    lexical_share: float
    request_weight: float = 0.0
    stages: tuple[StageScale, ...]
    thresholds: Thresholds


class StagedManifest(BaseManifest):
    """The content of `model.json` in format version 1."""

    format_version: Literal[1] = 1
    shape: Shape
    layout: Layout
    response: Scoring
    request: Scoring

    def scoring(self, window: Window) -> Scoring:
        """The scoring for responses or for requests, whichever the window holds."""
        return self.response if window.has_response else self.request


@dataclass(frozen=True)
class StagedFolder:
    """A model folder of format version 1, with its tokenizer and tables loaded."""

    path: Path
    manifest: StagedManifest
    tokenizer: TextTokenizer
    ngrams: Floats
    familiarity: Floats

    @classmethod
    def open(cls, path: Path) -> "StagedFolder":
        """Read a folder, checking each file against its digest."""
        manifest = read_versioned(path / MANIFEST, StagedManifest)
        graphs = stage_files(manifest.shape)
        tokenizer, tables = read_files(path, manifest, graphs, ["ngrams", "familiarity"])
        return cls(path, manifest, tokenizer, *(table.astype(np.float32) for table in tables))

    @property
    def graph_paths(self) -> list[Path]:
        return [self.path / name for name in stage_files(self.manifest.shape)]

    def half_precision_graphs(self) -> list[bytes]:
        """The stages rebuilt in float16, for CUDA."""
        from guardrail.encoder.graph import read_weights
        from guardrail.encoder.staged.graph import build_stage

        shape = self.manifest.shape
        weights = read_weights(self.graph_paths)
        return [build_stage(shape, weights, i, "float16") for i in range(len(shape.head_layers))]


def stage_files(shape: Shape) -> list[str]:
    """The names of the stages' ONNX files, in order."""
    return [f"stage-{index}.onnx" for index in range(len(shape.head_layers))]
