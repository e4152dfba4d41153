"""Writing a model folder."""

import gzip
from pathlib import Path

import numpy as np

from guardrail.encoder.folder import MANIFEST, TABLES, TOKENIZER, file_digest
from guardrail.encoder.quantise import Floats
from guardrail.encoder.tiered.folder import GRAPHS, TieredManifest
from guardrail.encoder.tiered.graph import build_tier
from guardrail.training.start import Start


def write_weights(
    folder: Path, model: Start, familiarity: Floats, quantise: bool
) -> dict[str, str]:
    """Write every file but the manifest, and return their digests."""
    for name, tier in zip(GRAPHS, (model.quick, model.deep), strict=True):
        weights = {key: tensor.numpy() for key, tensor in tier.state_dict().items()}
        graph = build_tier(tier.shape, weights, "int8" if quantise else "float32")
        (folder / name).write_bytes(graph)
    (folder / TOKENIZER).write_bytes(gzip.compress(model.tokenizer.definition().encode(), mtime=0))
    np.savez(
        folder / TABLES,
        embedding=model.embedding.packed,
        embedding_scales=model.embedding.scales,
        familiarity=familiarity.astype(np.float16),
    )
    return {name: file_digest(folder / name) for name in [*GRAPHS, TOKENIZER, TABLES]}


def write_manifest(folder: Path, manifest: TieredManifest) -> None:
    """Write the manifest atomically, which marks the folder as finished."""
    partial = folder / f"{MANIFEST}.partial"
    partial.write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
    partial.replace(folder / MANIFEST)
