"""The dimensions of a ModernBERT with safety heads."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

RESPONSE_LOGIT = 0
REQUEST_LOGIT = 1
FIRST_CATEGORY_LOGIT = 2
MASKED = -1e4


class Shape(BaseModel):
    """The sizes of a network, and the layout of its head's outputs.

    The outputs are harm in a response, harm in a request, each category, then each signal.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    vocabulary: int
    width: int
    attention_heads: int
    intermediate: int
    global_layers: list[bool]
    """One entry a layer: whether it attends to the whole window or only nearby."""
    local_radius: int
    global_theta: float
    local_theta: float
    norm_epsilon: float
    head_layers: list[int]
    """The depths, in rising order, after which a head reads the hidden state."""
    categories: list[str]
    head_width: int = 96
    activation: Literal["gelu", "silu"] = "gelu"
    attention_width: int | None = None
    """Of all attention heads together, where some were pruned."""
    signals: list[str] = []

    @property
    def attention_head_size(self) -> int:
        """The width of one attention head."""
        return (self.attention_width or self.width) // self.attention_heads

    @property
    def category_logits(self) -> slice:
        """Where the categories stand among a head's outputs."""
        return slice(FIRST_CATEGORY_LOGIT, FIRST_CATEGORY_LOGIT + len(self.categories))

    def signal_logit(self, name: str) -> int:
        """Where a signal stands among a head's outputs."""
        return FIRST_CATEGORY_LOGIT + len(self.categories) + self.signals.index(name)

    @property
    def head_outputs(self) -> int:
        """How many logits a head gives: two for harm, then the categories and signals."""
        return FIRST_CATEGORY_LOGIT + len(self.categories) + len(self.signals)

    def stage_layers(self, stage: int) -> range:
        """The indices of the layers between the head before this stage and its own."""
        return range(self.head_layers[stage - 1] if stage else 0, self.head_layers[stage])
