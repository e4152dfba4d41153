"""ModernBERT's layers as ONNX graphs, and the weights back out of them. Needs `onnx`.

The graphs are written directly, because an export gives neither fused attention nor
quantisation that is independent of the batch.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from guardrail.encoder import quantise
from guardrail.encoder.quantise import Floats
from guardrail.encoder.shape import MASKED, Shape

Precision = Literal["int8", "float16", "float32"]
Weights = Mapping[str, Floats]
Ports = Mapping[str, tuple[int, list[str | int]]]
"""The element type and the dimensions of each input or output."""

# The most bytes of a passage, even if a normaliser triples them, and its context.
_MAX_POSITIONS = 2_048
_CONTRIB = frozenset(["MultiHeadAttention", "RotaryEmbedding", "MatMulIntegerToFloat", "Gelu"])
_FUSED = {"qkv": 3, "mlp_in": 2}


def read_weights(paths: Iterable[Path]) -> dict[str, Floats]:
    """The float weights that the stages stand for, under the names that the network uses."""
    stored = {
        tensor.name: numpy_helper.to_array(tensor)
        for path in paths
        for tensor in onnx.load(path, load_external_data=False).graph.initializer
    }
    weights: dict[str, Floats] = {}
    if "table" in stored:
        table = quantise.unpack_embedding(stored["table"], stored["table:scale"])
        weights["embedding.weight"] = table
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


class Graph:
    """Builds an ONNX graph node by node. Values are passed about by their names."""

    def __init__(self, shape: Shape, weights: Weights, precision: Precision) -> None:
        self.shape = shape
        self.weights = weights
        self.precision = precision
        self.compute = np.dtype(np.float16 if precision == "float16" else np.float32)
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: dict[str, onnx.TensorProto] = {}
        self._reaches: dict[bool, tuple[str, str, str]] = {}

    def op(self, kind: str, *inputs: str, out: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        out = out or f"v{len(self.nodes)}"
        domain = "com.microsoft" if kind in _CONTRIB else ""
        self.nodes.append(helper.make_node(kind, inputs, [out], domain=domain, **attributes))
        return out

    def constant(self, value: Any, dtype: Any = np.float32, name: str | None = None) -> str:
        """Store an array in the graph, and return its name."""
        name = name or f"c{len(self.tensors)}"
        self.tensors[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def ints(self, *values: int) -> str:
        """An int64 constant, such as a list of axes."""
        return self.constant(values, np.int64)

    def weight(self, name: str) -> str:
        """Store one of the network's weights, under a name that `read_weights` finds."""
        return self.constant(self.weights[name], name=f"weight:{name}")

    def cast(self, value: str, dtype: Any = np.float32) -> str:
        """Convert a value to another element type."""
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def norm(self, value: str, scale: str) -> str:
        """Layer normalisation with no bias."""
        return self.op("LayerNormalization", value, scale, epsilon=self.shape.norm_epsilon)

    def begin(self, vectors: str) -> str:
        """The first hidden state: normalised token vectors, with those of the response marked."""
        in_response = self.op("Gather", "sides", self.constant(1, np.int64), axis=1)
        in_response = self.op("Unsqueeze", in_response, self.ints(2))
        marker = self.op("Mul", in_response, self.weight("response_marker"))
        return self.op("Add", self.norm(vectors, self.weight("embedding_norm.weight")), marker)

    def layer(self, index: int, hidden: str) -> str:
        """One transformer layer: attention, then the gated MLP."""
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
        gated = self.op("Mul", self.activation(signal), gate)
        return self.op("Add", hidden, self.cast(*self.linear(name, "mlp_out", gated)))

    def activation(self, value: str) -> str:
        """GELU or SiLU, as the shape says."""
        if self.shape.activation == "gelu":
            return self.op("Gelu", value)
        return self.op("Mul", value, self.op("Sigmoid", value))

    def linear(self, layer: str, part: str, value: str) -> list[str]:
        """Multiply by one of a layer's weights, in the graph's precision.

        There is one product for each matrix that the weight fuses, which saves splitting the
        result.
        """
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
        step = self.constant(1 / 127)
        zero = self.constant(128, np.uint8)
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
            shape = self.shape
            one = self.constant(1)
            padding = self.op("Sub", one, self.op("ReduceSum", "sides", self.ints(1)))
            length = self.op("Squeeze", self.op("Shape", "sides", start=2))
            positions = self.op("Range", self.constant(0), self.cast(length), one)
            column = self.op("Unsqueeze", positions, self.ints(1))
            distance = self.op("Abs", self.op("Sub", column, positions))
            radius = self.constant(_MAX_POSITIONS if is_global else shape.local_radius)
            hidden_from = self.op("Add", padding, self.cast(self.op("Greater", distance, radius)))
            bias = self.op("Mul", hidden_from, self.constant(MASKED))
            size = shape.attention_head_size
            theta = shape.global_theta if is_global else shape.local_theta
            angles = np.arange(_MAX_POSITIONS)[:, None] * theta ** -(np.arange(0, size, 2) / size)
            self._reaches[is_global] = (
                self.cast(self.op("Unsqueeze", bias, self.ints(1)), self.compute),
                self.constant(np.cos(angles), self.compute),
                self.constant(np.sin(angles), self.compute),
            )
        return self._reaches[is_global]

    def project(self, value: str, part: str) -> str:
        """Multiply by the float weight of `part`."""
        return self.op("MatMul", value, self.op("Transpose", self.weight(f"{part}.weight")))

    def affine(self, value: str, part: str) -> str:
        """Multiply by the float weight of `part`, and add its bias."""
        return self.op("Add", self.project(value, part), self.weight(f"{part}.bias"))

    def standardised(self, hidden: str, head: str) -> str:
        """The hidden state as a head reads it: centred, scaled and normalised."""
        centred = self.op("Sub", hidden, self.weight(f"{head}.centre"))
        scaled = self.op("Div", centred, self.weight(f"{head}.spread"))
        return self.norm(scaled, self.constant(np.ones(self.shape.width)))

    def pooled(self, head: str, hidden: str, scores: str, masks: str) -> str:
        """For each mask, its tokens' mean under attention and their peaks."""
        outside = self.op("Mul", self.op("Sub", self.constant(1), masks), self.constant(MASKED))
        attention = self.op("Softmax", self.op("Add", scores, outside), axis=2)
        mean = self.op("MatMul", self.op("Mul", attention, masks), hidden)
        peaks = self.op("Relu", self.affine(hidden, f"{head}.peaks"))
        peaks = self.op("Unsqueeze", peaks, self.ints(1))
        peaks = self.op("Mul", peaks, self.op("Unsqueeze", masks, self.ints(3)))
        peaks = self.op("ReduceMax", peaks, self.ints(2), keepdims=0)
        return self.op("Concat", mean, peaks, axis=2)

    def serialise(self, name: str, inputs: Ports, outputs: Ports) -> bytes:
        """The finished graph, as the bytes of an ONNX file."""
        described = [
            [helper.make_tensor_value_info(port, *kind) for port, kind in ports.items()]
            for ports in (inputs, outputs)
        ]
        tensors = list(self.tensors.values())
        graph = helper.make_graph(self.nodes, name, described[0], described[1], tensors)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return bytes(model.SerializeToString())
