"""A stage as an ONNX graph. Needs `onnx`."""

import numpy as np
from onnx import TensorProto

from guardrail.encoder import quantise
from guardrail.encoder.graph import Graph, Precision, Weights
from guardrail.encoder.shape import Shape


def build_stage(shape: Shape, weights: Weights, stage: int, precision: Precision) -> bytes:
    """The bytes of the ONNX file for one stage."""
    graph = _StageGraph(shape, weights, precision)
    hidden = graph.embed() if stage == 0 else "state"
    for layer in shape.stage_layers(stage):
        hidden = graph.layer(layer, hidden)
    graph.op("Identity", hidden, out="hidden")
    graph.op("Identity", graph.head(f"heads.{stage}", hidden), out="logits")
    real = TensorProto.FLOAT
    states: list[str | int] = ["rows", "length", shape.width]
    state = (TensorProto.INT64, states[:2]) if stage == 0 else (real, states)
    return graph.serialise(
        f"stage-{stage}",
        {"state": state, "sides": (real, ["rows", 2, "length"])},
        {"hidden": (real, states), "logits": (real, ["rows", shape.head_outputs])},
    )


class _StageGraph(Graph):
    def embed(self) -> str:
        packed, scales = quantise.pack_embedding(self.weights["embedding.weight"])
        both = self.cast(self.op("Gather", self.constant(packed, np.uint8, "table"), "state"))
        high = self.op("Floor", self.op("Mul", both, self.constant(1 / 16)))
        low = self.op("Sub", both, self.op("Mul", high, self.constant(16)))
        levels = self.op("Concat", low, high, axis=2)
        levels = self.op("Sub", levels, self.constant(quantise.EMBEDDING_MIDPOINT))
        blocks = self.op("Reshape", levels, self.ints(0, 0, -1, quantise.EMBEDDING_BLOCK))
        scale = self.op("Gather", self.constant(scales, np.float16, "table:scale"), "state")
        vectors = self.op("Reshape", self.op("Mul", blocks, self.cast(scale)), self.ints(0, 0, -1))
        return self.begin(vectors)

    def head(self, name: str, hidden: str) -> str:
        hidden = self.standardised(hidden, name)
        scores = self.op("Transpose", self.project(hidden, f"{name}.attention"), perm=[0, 2, 1])
        features = self.op("Flatten", self.pooled(name, hidden, scores, "sides"))
        return self.affine(self.op("Gelu", self.affine(features, f"{name}.mix")), f"{name}.out")
