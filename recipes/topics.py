"""Builds the topic model from the encoder's base, with no training. See docs/model-card.md."""

import argparse
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from guardrail.encoder.folder import MANIFEST, SHIPPED, TABLES, file_digest
from guardrail.encoder.graph import Graph
from guardrail.encoder.onnx_runner import CPU, OnnxRunner
from guardrail.encoder.passages import byte_length, cut_passages
from guardrail.encoder.quantise import Floats
from guardrail.encoder.tiered.folder import TieredFolder
from guardrail.encoder.tiered.inputs import Input
from guardrail.encoder.tiered.network import Tier
from guardrail.encoder.topics.meaning import GRAPH, TopicManifest, mean_tokens, pooled_states
from guardrail.training.balance import balance_channels
from guardrail.training.pretrained import load_pretrained
from guardrail.training.recipe import Recipe
from guardrail_adapters.rows.reader import RowFile

BASE = "ibm-granite/granite-embedding-97m-multilingual-r2"
ORDINARY = ["oasst_val", "sgd_support", "mtbench101", "chatterbot", "language_confusion"]
TRANSLATED = "prompts/multiq.jsonl.gz"
SENTENCES_A_SOURCE = 300
SHRINKAGE = 2.0


class Translated(NamedTuple):
    """One question in one language."""

    language: str
    text: str


def ordinary_sentences(data: Path, rng: random.Random) -> list[str]:
    """Short sentences of everyday traffic, which show how all sentences differ."""
    sentences = []
    for source in ORDINARY:
        rows = [row.messages for row in RowFile(data / "train" / f"{source}.jsonl.gz")]
        for messages in rng.sample(rows, SENTENCES_A_SOURCE):
            passages = cut_passages(rng.choice(messages)["content"] or "")
            own = [
                s for passage in passages for s in passage.sentences if 10 < byte_length(s) < 110
            ]
            sentences += rng.sample(own, min(1, len(own)))
    return sentences


def translations(data: Path, languages: tuple[str, ...]) -> list[Translated]:
    """The same questions in each language, which show what a language alone changes."""
    rows = (row for row in RowFile(data / TRANSLATED) if row.fields["language"] in languages)
    return [Translated(row.fields["language"], row.messages[-1]["content"]) for row in rows]


def build_graph(network: Tier) -> bytes:
    """The layers, then the mean of the normalised hidden state."""
    shape = network.shape
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    graph = Graph(shape, weights, "int8")
    hidden = graph.begin("vectors")
    for layer in range(len(shape.global_layers)):
        hidden = graph.layer(layer, hidden)
    mask = graph.op("ReduceSum", "sides", graph.ints(1))
    total = graph.op("MatMul", mask, graph.norm(hidden, graph.constant(np.ones(shape.width))))
    mean = graph.op("Div", total, graph.op("ReduceSum", mask, graph.ints(2)))
    graph.op("Squeeze", mean, graph.ints(1), out="state")
    real = TensorProto.FLOAT
    inputs = {
        "vectors": (real, ["rows", "length", shape.width]),
        "sides": (real, ["rows", 2, "length"]),
    }
    return graph.serialise("meaning", inputs, {"state": (real, ["rows", shape.width])})


def whitening(ordinary: Floats) -> Floats:
    """A matrix that shrinks the directions in which all sentences differ."""
    sizes, directions = np.linalg.eigh(np.cov(ordinary.T))
    floor = SHRINKAGE * sizes.mean()
    return directions * np.sqrt(floor / (sizes + floor))


def language_scorer(means: Floats, languages: list[str]) -> Floats:
    """A linear classifier of language: [width + 1, languages], with its intercepts last."""
    fitted = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2).fit(means, languages)
    return np.vstack([fitted.coef_.T, fitted.intercept_]).astype(np.float32)


def main(data: Path, out: Path) -> None:
    """Write the model's folder."""
    rng = random.Random(0)
    tokens = TieredFolder.open(SHIPPED)
    sentences = ordinary_sentences(data, rng)
    translated = translations(data, tokens.manifest.languages)
    network, *_ = load_pretrained(Recipe(base=BASE), ())
    sample = tokens.tokenizer.encode_sentences(rng.sample(sentences, 64))
    balance_channels(network, tokens.embedding.to_arrays([Input([ids], None) for ids in sample]))
    out.mkdir(parents=True, exist_ok=True)
    (out / GRAPH).write_bytes(build_graph(network))
    runner = OnnxRunner([str(out / GRAPH)], CPU, threads=1)
    ordinary = pooled_states(sentences, tokens, runner)
    means = mean_tokens([each.text for each in translated], tokens)
    np.savez(
        out / TABLES,
        centre=ordinary.mean(0),
        whitening=whitening(ordinary).astype(np.float16),
        languages=language_scorer(means, [each.language for each in translated]),
    )
    files = {name: file_digest(out / name) for name in (GRAPH, TABLES)}
    manifest = TopicManifest(name="guardrail-topics-1", base=BASE, files=files)
    (out / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds train/ and prompts/.")
    parser.add_argument("--out", type=Path, required=True)
    main(**vars(parser.parse_args()))
