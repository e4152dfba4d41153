"""The stages on torch."""

from typing import Any

import torch
from numpy.typing import NDArray

from guardrail.encoder.folder import ModelFolder
from guardrail.encoder.graph import read_weights
from guardrail.encoder.network import Network
from guardrail.encoder.quantise import Floats
from guardrail.errors import ConfigError


class TorchRunner:
    def __init__(self, network: Network, device: torch.device) -> None:
        self.batch_tokens = 32_768 if device.type == "cuda" else 1_024
        self._network, self._device = network.to(device).eval(), device

    def run(self, stage: int, state: NDArray[Any], sides: Floats) -> tuple[Floats, Floats]:
        with torch.inference_mode():
            inputs = (torch.from_numpy(array).to(self._device) for array in (state, sides))
            hidden, logits = self._network.stage(stage, *inputs)
        return hidden.cpu().numpy(), logits.cpu().numpy()


def restore_network(folder: ModelFolder) -> Network:
    network = Network(folder.manifest.shape)
    weights = read_weights(folder.stage_paths)
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return network


def torch_device(device: str) -> torch.device:
    present = torch.cuda.is_available()
    if device == "cuda" and not present:
        raise ConfigError("the device is cuda, but torch finds no GPU")
    return torch.device("cuda" if present and device != "cpu" else "cpu")
