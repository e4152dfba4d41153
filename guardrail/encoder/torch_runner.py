"""A model's graphs on torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import nn

from guardrail.encoder.graph import read_weights
from guardrail.encoder.quantise import Floats
from guardrail.errors import ConfigError

Module = TypeVar("Module", bound=nn.Module)


class TorchRunner:
    """A `Runner` with a torch module for each graph."""

    def __init__(self, graphs: Sequence[nn.Module], device: torch.device) -> None:
        self.batch_tokens = 32_768 if device.type == "cuda" else 1_024
        self._graphs = [graph.to(device).eval() for graph in graphs]
        self._device = device
        self.provider = f"torch ({device})"

    def run(self, graph: int, inputs: Mapping[str, NDArray[Any]]) -> Sequence[Floats]:
        tensors = {name: torch.from_numpy(array).to(self._device) for name, array in inputs.items()}
        with torch.inference_mode():
            outputs = self._graphs[graph](**tensors)
        each = outputs if isinstance(outputs, tuple) else [outputs]
        return [output.cpu().numpy() for output in each]


def restore(network: Module, graph_paths: Sequence[Path]) -> Module:
    """Load the weights stored in ONNX files into `network`, and return it."""
    weights = read_weights(graph_paths)
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return network


def torch_device(device: str) -> torch.device:
    """The torch device for a `device` setting: `auto`, `cpu` or `cuda`."""
    present = torch.cuda.is_available()
    if device == "cuda" and not present:
        raise ConfigError("the device is cuda, but torch finds no GPU")
    return torch.device("cuda" if present and device != "cpu" else "cpu")
