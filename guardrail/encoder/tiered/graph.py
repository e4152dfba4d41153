"""A tier as an ONNX graph. Needs `onnx`."""

from onnx import TensorProto

from guardrail.encoder.graph import Graph, Precision, Weights
from guardrail.encoder.shape import Shape

_HEAD = "heads.0"
_END = 1 << 30


def build_tier(shape: Shape, weights: Weights, precision: Precision) -> bytes:
    """The bytes of the ONNX file for one tier."""
    graph = _TierGraph(shape, weights, precision)
    hidden = graph.begin("vectors")
    for layer in range(len(shape.global_layers)):
        hidden = graph.layer(layer, hidden)
    graph.op("Identity", graph.head(hidden), out="logits")
    real = TensorProto.FLOAT
    return graph.serialise(
        "tier",
        {
            "vectors": (real, ["rows", "length", shape.width]),
            "sides": (real, ["rows", 2, "length"]),
            "spans": (real, ["rows", "context_and_spans", "length"]),
        },
        {"logits": (real, ["rows", "spans", shape.head_outputs])},
    )


class _TierGraph(Graph):
    def rows(self, value: str, start: int, end: int) -> str:
        """`value[:, start:end]`."""
        return self.op("Slice", value, self.ints(start), self.ints(end), self.ints(1))

    def head(self, hidden: str) -> str:
        """The same computation as `SpanHead.forward`."""
        hidden = self.standardised(hidden, _HEAD)
        in_answer = self.op("Mul", "spans", self.rows("sides", 1, 2))
        answered = self.op("ReduceMax", in_answer, self.ints(2))
        asked = self.op("Sub", self.constant(1), answered)
        both = self.op("Transpose", self.project(hidden, f"{_HEAD}.attention"), perm=[0, 2, 1])
        scores = self.op(
            "Add",
            self.op("Mul", self.rows(both, 0, 1), asked),
            self.op("Mul", self.rows(both, 1, 2), answered),
        )
        features = self.pooled(_HEAD, hidden, scores, "spans")
        by_side = [self.op("Mul", features, side) for side in (asked, answered)]
        mixed = self.project(self.op("Concat", *by_side, axis=2), f"{_HEAD}.mix")
        context = self.op("Add", self.rows(mixed, 0, 1), self.weight(f"{_HEAD}.mix.bias"))
        with_context = self.op("Add", self.rows(mixed, 1, _END), context)
        return self.affine(self.op("Gelu", with_context), f"{_HEAD}.out")
