"""The stages in torch."""

from torch import Tensor, nn

from guardrail.encoder.network import Head, Trunk
from guardrail.encoder.shape import Shape
from guardrail.encoder.staged.folder import StagedFolder
from guardrail.encoder.torch_runner import restore


class Network(Trunk):
    """The whole network of format version 1, with its own token table."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, Head)
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)


class Stage(nn.Module):
    """The layers up to one head. The first stage takes ids, and the rest a hidden state."""

    def __init__(self, network: Network, index: int) -> None:
        super().__init__()
        self.network = network
        self.index = index

    def forward(self, state: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        network = self.network
        hidden = state if self.index else network.begin(network.embedding(state), sides)
        hidden = network.run_layers(network.shape.stage_layers(self.index), hidden, sides)
        return hidden, network.heads[self.index](hidden, sides)


def restore_stages(folder: StagedFolder) -> list[Stage]:
    """Load a folder's weights into torch, as one module for each stage."""
    network = restore(Network(folder.manifest.shape), folder.graph_paths)
    return [Stage(network, index) for index in range(len(network.heads))]
