"""Writing a model folder."""

import gzip
from pathlib import Path

import numpy as np

from guardrail.encoder.folder import MANIFEST, TABLES, TOKENIZER, Manifest, file_digest, stage_files
from guardrail.encoder.graph import build_stage
from guardrail.encoder.network import Network
from guardrail.encoder.quantise import Floats
from guardrail.encoder.tokens import TextTokenizer


def write_weights(
    folder: Path,
    network: Network,
    tokenizer: TextTokenizer,
    ngrams: Floats,
    familiarity: Floats,
    quantise: bool,
) -> dict[str, str]:
    """Write every file but the manifest, and return their digests."""
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    stages = stage_files(network.shape)
    for index, name in enumerate(stages):
        graph = build_stage(network.shape, weights, index, "int8" if quantise else "float32")
        (folder / name).write_bytes(graph)
    (folder / TOKENIZER).write_bytes(gzip.compress(tokenizer.definition().encode(), mtime=0))
    np.savez(folder / TABLES, ngrams=ngrams.astype("f2"), familiarity=familiarity.astype("f2"))
    return {name: file_digest(folder / name) for name in [*stages, TOKENIZER, TABLES]}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    partial = folder / f"{MANIFEST}.partial"
    partial.write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
    partial.replace(folder / MANIFEST)
