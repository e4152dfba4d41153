"""Sentences as vectors, which lie close together if they mean much the same in any language."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from guardrail.encoder.base import Runner
from guardrail.encoder.folder import MANIFEST, TABLES, BaseManifest, file_digest, read_versioned
from guardrail.encoder.quantise import Floats, unpack_embedding
from guardrail.encoder.tiered.folder import TieredFolder
from guardrail.encoder.tiered.inputs import Input
from guardrail.errors import ConfigError

SHIPPED_TOPICS = Path(__file__).parent / "model"
GRAPH = "meaning.onnx"


class Meaning(NamedTuple):
    """A sentence as a vector of length one, and how likely each language is, in logits."""

    vector: Floats
    languages: Floats


class TopicManifest(BaseManifest):
    """The content of the topic model's `model.json`."""

    format_version: Literal[1] = 1


@dataclass(frozen=True)
class TopicFolder:
    """The topic model's files. It has no token table of its own, and reads the encoder's."""

    graph: Path
    manifest: TopicManifest
    centre: Floats
    whitening: Floats
    """Shrinks the directions in which all sentences differ."""
    languages: Floats
    """A linear classifier of `mean_tokens` by language, with its intercepts in the last row."""

    @classmethod
    def open(cls, path: Path = SHIPPED_TOPICS) -> "TopicFolder":
        """Read the folder, checking each file against its digest."""
        manifest = read_versioned(path / MANIFEST, TopicManifest)
        for name in (GRAPH, TABLES):
            if not (path / name).is_file() or file_digest(path / name) != manifest.files.get(name):
                raise ConfigError(f"{path / name} is missing or damaged; install guardrail again")
        with np.load(path / TABLES) as stored:
            whitening = stored["whitening"].astype(np.float32)
            return cls(path / GRAPH, manifest, stored["centre"], whitening, stored["languages"])

    def meanings(
        self, sentences: Sequence[str], tokens: TieredFolder, runner: Runner
    ) -> list[Meaning]:
        """What each sentence says, and in which language."""
        vectors = unit((pooled_states(sentences, tokens, runner) - self.centre) @ self.whitening)
        logits = mean_tokens(sentences, tokens) @ self.languages[:-1] + self.languages[-1]
        return list(map(Meaning, vectors, logits))


def mean_tokens(sentences: Sequence[str], tokens: TieredFolder) -> Floats:
    """For each sentence, the mean of its tokens' vectors, which shows its language."""
    table = tokens.embedding
    means = np.zeros((len(sentences), tokens.manifest.deep.width), np.float32)
    for row, ids in enumerate(tokens.tokenizer.encode_sentences(sentences)):
        if ids:
            means[row] = unit(unpack_embedding(table.packed[ids], table.scales[ids])).mean(0)
    return unit(means)


def pooled_states(sentences: Sequence[str], tokens: TieredFolder, runner: Runner) -> Floats:
    """For each sentence, the mean of the network's last hidden state: [sentences, width]."""
    inputs = [Input([ids], None) for ids in tokens.tokenizer.encode_sentences(sentences)]
    lengths = [each.padded_length for each in inputs]
    states = np.zeros((len(inputs), tokens.manifest.deep.width), np.float32)
    order = sorted(range(len(inputs)), key=lengths.__getitem__)
    for length, group in groupby(order, key=lengths.__getitem__):
        rows = list(group)
        size = max(1, runner.batch_tokens // length)
        for batch in (rows[first : first + size] for first in range(0, len(rows), size)):
            arrays = tokens.embedding.to_arrays([inputs[row] for row in batch])
            (states[batch],) = runner.run(0, {"vectors": arrays.vectors, "sides": arrays.sides})
    return states


def unit(vectors: Floats) -> Floats:
    """The vectors at length one."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-9), np.float32)
