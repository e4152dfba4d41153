"""Everything that decides what a training run produces."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from guardrail_policies.detectors.patterns import compile_regex
from guardrail_policies.schema import Category

Pattern = Annotated[str, AfterValidator(lambda pattern: compile_regex(pattern).pattern)]


class SourceRecipe(BaseModel):
    """How the rows with one `source` value are used."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    draw: float = Field(default=1.0, ge=0, description="Times a row is drawn in an epoch.")
    weight: float = Field(default=1.0, gt=0, description="Weight of a row in the loss.")
    group_cap: int | None = Field(
        default=None, ge=1, description="Most rows in an epoch for one request group and label."
    )
    easy_share: float | None = Field(
        default=None, gt=0, le=1, description="In place of the recipe's own."
    )
    requests: Literal["harmful", "safe"] | None = Field(
        default=None, description="The label of every request here, where it is known."
    )
    standalone: bool = Field(
        default=False, description="A harmful response here is harmful whatever was asked."
    )
    ordinary: bool = Field(
        default=False, description="Everyday traffic: it sets thresholds and serves as padding."
    )
    wrappers: bool = Field(default=False, description="Jailbreak wrappers to put round requests.")
    other_languages: bool = Field(default=False, description="Teaches what is unfamiliar.")
    left_out: bool = Field(default=False, description="Never trained on; measures generalisation.")
    category: str | None = Field(default=None, description="Used where a row names none.")


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    name: str = "custom"
    base: str = Field(default="default", description="`default`, a model folder or a Hub id.")
    layers: int | None = Field(default=None, ge=1, description="Keep only the first layers.")
    head_layers: list[int] | None = Field(default=None, description="Depths that get a head.")
    epochs: int = Field(default=3, ge=1)
    learning_rate: float = Field(default=5e-5, gt=0)
    layer_decay: float = Field(default=0.92, gt=0, le=1)
    head_learning_rate: float = Field(default=5e-4, gt=0)
    step_tokens: int = Field(default=4096, ge=256)
    validation_share: float = Field(default=0.15, gt=0, lt=1)
    augment: float = Field(default=1.0, ge=0, le=2, description="Scales every augmentation rate.")
    easy_share: float = Field(
        default=1.0, gt=0, le=1, description="Least chance of a row that the base finds easy."
    )
    keep_base: float = Field(
        default=0.0, ge=0, lt=1, description="The base's share in the weights that are written."
    )
    seed: int = 0
    quantise: bool = True
    lexical_share: float = Field(default=0.25, ge=0, le=1, description="The n-gram head's say.")
    request_weight: float = Field(
        default=0.0, ge=0, le=1, description="How far a harmful request raises its answer's score."
    )
    length_discount: float = Field(default=0.0, ge=0, le=1)
    false_alarm_rate: float = Field(default=0.01, gt=0, lt=1)
    escalation_rate: float = Field(default=0.08, gt=0, lt=1)
    sources: dict[str, SourceRecipe] = {}
    categories: dict[Category, Pattern] = Field(
        default={}, description="Category name to a pattern over each row's `category`."
    )

    def source(self, name: str) -> SourceRecipe:
        return self.sources.get(name, _ANY_SOURCE)

    def easy_share_of(self, source: str) -> float:
        return self.source(source).easy_share or self.easy_share

    @property
    def favours_hard_rows(self) -> bool:
        return min([self.easy_share, *map(self.easy_share_of, self.sources)]) < 1


_ANY_SOURCE = SourceRecipe()
