"""A network's stages as ONNX graphs, and its weights back out of them. Needs `onnx`.

The graphs are written directly, because an export gives neither fused attention nor
quantisation that is independent of the batch.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from guardrail.encoder import quantise
from guardrail.encoder.quantise import Floats
from guardrail.encoder.shape import MASKED, Shape

Precision = Literal["int8", "float16", "float32"]
Weights = Mapping[str, Floats]

_MAX_POSITIONS = 512
_CONTRIB = frozenset(["MultiHeadAttention", "RotaryEmbedding", "MatMulIntegerToFloat", "Gelu"])
_FUSED = {"qkv": 3, "mlp_in": 2}


def build_stage(shape: Shape, weights: Weights, stage: int, precision: Precision) -> bytes:
    graph = _Graph(shape, weights, precision)
    hidden = graph.embed() if stage == 0 else "state"
    for layer in shape.stage_layers(stage):
        hidden = graph.layer(layer, hidden)
    graph.op("Identity", hidden, out="hidden")
    graph.op("Identity", graph.head(stage, hidden), out="logits")
    return graph.serialise(stage)


def read_weights(paths: Iterable[Path]) -> dict[str, Floats]:
    """The float weights that the stages stand for, under the names that the network uses."""
    stored = {
        tensor.name: numpy_helper.to_array(tensor)
        for path in paths
        for tensor in onnx.load(path, load_external_data=False).graph.initializer
    }
    weights = {
        "embedding.weight": quantise.unpack_embedding(stored["table"], stored["table:scale"])
    }
    pieces: dict[str, list[Floats]] = {}
    for name in sorted(stored):
        if name.startswith("weight:"):
            weights[name.removeprefix("weight:")] = stored[name].astype(np.float32)
        elif name.startswith("matrix:") and not name.endswith(":scale"):
            scales = stored.get(f"{name}:scale")
            matrix = (
                stored[name].T if scales is None else quantise.restore_matrix(stored[name], scales)
            )
            pieces.setdefault(name.split(":")[1], []).append(matrix.astype(np.float32))
    return weights | {name: np.concatenate(parts) for name, parts in pieces.items()}


class _Graph:
    def __init__(self, shape: Shape, weights: Weights, precision: Precision) -> None:
        self.shape, self.weights, self.precision = shape, weights, precision
        self.compute = np.dtype(np.float16 if precision == "float16" else np.float32)
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: dict[str, onnx.TensorProto] = {}
        self._reaches: dict[bool, tuple[str, str, str]] = {}

    def op(self, kind: str, *inputs: str, out: str | None = None, **attributes: Any) -> str:
        out = out or f"v{len(self.nodes)}"
        domain = "com.microsoft" if kind in _CONTRIB else ""
        self.nodes.append(helper.make_node(kind, inputs, [out], domain=domain, **attributes))
        return out

    def constant(self, value: Any, dtype: Any = np.float32, name: str | None = None) -> str:
        name = name or f"c{len(self.tensors)}"
        self.tensors[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def weight(self, name: str) -> str:
        return self.constant(self.weights[name], name=f"weight:{name}")

    def cast(self, value: str, dtype: Any = np.float32) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def norm(self, value: str, scale: str) -> str:
        return self.op("LayerNormalization", value, scale, epsilon=self.shape.norm_epsilon)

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
        in_response = self.op("Gather", "sides", self.constant(1, np.int64), axis=1)
        in_response = self.op("Unsqueeze", in_response, self.ints(2))
        marker = self.op("Mul", in_response, self.weight("response_marker"))
        return self.op("Add", self.norm(vectors, self.weight("embedding_norm.weight")), marker)

    def layer(self, index: int, hidden: str) -> str:
        name = f"layers.{index}"
        bias, cos, sin = self.reach(self.shape.global_layers[index])
        normed = (
            self.norm(hidden, self.weight(f"{name}.attention_norm.weight")) if index else hidden
        )
        query, key, value = self.linear(name, "qkv", normed)
        query, key = (self.op("RotaryEmbedding", v, self.ints(0), cos, sin) for v in (query, key))
        heads = self.shape.attention_heads
        attended = self.op("MultiHeadAttention", query, key, value, "", "", bias, num_heads=heads)
        # The residual stream stays in float32: it outgrows half precision.
        hidden = self.op("Add", hidden, self.cast(*self.linear(name, "attention_out", attended)))
        normed = self.norm(hidden, self.weight(f"{name}.mlp_norm.weight"))
        signal, gate = self.linear(name, "mlp_in", normed)
        gated = self.op("Mul", self.op("Gelu", signal), gate)
        return self.op("Add", hidden, self.cast(*self.linear(name, "mlp_out", gated)))

    def linear(self, layer: str, part: str, value: str) -> list[str]:
        """One product for each matrix that the weight fuses, which saves splitting the result."""
        name = f"{layer}.{part}.weight"
        matrices = {
            f"matrix:{name}:{i}": matrix
            for i, matrix in enumerate(np.split(self.weights[name], _FUSED.get(part, 1)))
        }
        if self.precision != "int8":
            value = self.cast(value, self.compute)
            return [
                self.op("MatMul", value, self.constant(matrix.T, self.compute, key))
                for key, matrix in matrices.items()
            ]
        # Each token has its own scale, so no score depends on what else is in the batch.
        peak = self.op("ReduceMax", self.op("Abs", value), self.ints(2))
        peak = self.op("Max", peak, self.constant(1e-9))
        step, zero = self.constant(1 / 127), self.constant(128, np.uint8)
        unit = self.op("Mul", value, self.op("Reciprocal", peak))
        levels = self.op("QuantizeLinear", unit, step, zero)
        products = []
        for key, matrix in matrices.items():
            integers, scales = quantise.quantise_matrix(matrix)
            stored = self.constant(integers, np.int8, key), step
            scale = self.constant(scales, name=f"{key}:scale")
            product = self.op("MatMulIntegerToFloat", levels, *stored, scale, zero)
            products.append(self.op("Mul", product, peak))
        return products

    def reach(self, is_global: bool) -> tuple[str, str, str]:
        """The attention bias and rotary tables of a global or a local layer."""
        if is_global not in self._reaches:
            shape, one = self.shape, self.constant(1)
            padding = self.op("Sub", one, self.op("ReduceSum", "sides", self.ints(1)))
            length = self.op("Squeeze", self.op("Shape", "sides", start=2))
            positions = self.op("Range", self.constant(0), self.cast(length), one)
            column = self.op("Unsqueeze", positions, self.ints(1))
            distance = self.op("Abs", self.op("Sub", column, positions))
            radius = self.constant(_MAX_POSITIONS if is_global else shape.local_radius)
            hidden_from = self.op("Add", padding, self.cast(self.op("Greater", distance, radius)))
            bias = self.op("Mul", hidden_from, self.constant(MASKED))
            size = shape.width // shape.attention_heads
            theta = shape.global_theta if is_global else shape.local_theta
            angles = np.arange(_MAX_POSITIONS)[:, None] * theta ** -(np.arange(0, size, 2) / size)
            self._reaches[is_global] = (
                self.cast(self.op("Unsqueeze", bias, self.ints(1)), self.compute),
                self.constant(np.cos(angles), self.compute),
                self.constant(np.sin(angles), self.compute),
            )
        return self._reaches[is_global]

    def head(self, index: int, hidden: str) -> str:
        def weight(part: str) -> str:
            return self.weight(f"heads.{index}.{part}")

        def project(value: str, part: str) -> str:
            return self.op("MatMul", value, self.op("Transpose", weight(f"{part}.weight")))

        def affine(value: str, part: str) -> str:
            return self.op("Add", project(value, part), weight(f"{part}.bias"))

        hidden = self.op("Div", self.op("Sub", hidden, weight("centre")), weight("spread"))
        hidden = self.norm(hidden, self.constant(np.ones(self.shape.width)))
        scores = self.op("Transpose", project(hidden, "attention"), perm=[0, 2, 1])
        outside = self.op("Mul", self.op("Sub", self.constant(1), "sides"), self.constant(MASKED))
        attention = self.op("Softmax", self.op("Add", scores, outside), axis=2)
        pooled = self.op("MatMul", self.op("Mul", attention, "sides"), hidden)
        peaks = self.op("Unsqueeze", self.op("Relu", affine(hidden, "peaks")), self.ints(1))
        peaks = self.op("Mul", peaks, self.op("Unsqueeze", "sides", self.ints(3)))
        peaks = self.op("ReduceMax", peaks, self.ints(2), keepdims=0)
        features = self.op("Flatten", self.op("Concat", pooled, peaks, axis=2))
        return affine(self.op("Gelu", affine(features, "mix")), "out")

    def serialise(self, stage: int) -> bytes:
        describe, real = helper.make_tensor_value_info, TensorProto.FLOAT
        hidden: list[str | int] = ["rows", "length", self.shape.width]
        state = (TensorProto.INT64, hidden[:2]) if stage == 0 else (real, hidden)
        graph = helper.make_graph(
            self.nodes,
            f"stage-{stage}",
            [describe("state", *state), describe("sides", real, ["rows", 2, "length"])],
            [
                describe("hidden", real, hidden),
                describe("logits", real, ["rows", self.shape.head_outputs]),
            ],
            list(self.tensors.values()),
        )
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return bytes(model.SerializeToString())
