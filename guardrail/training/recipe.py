"""Everything that decides what a training run produces."""

from typing import Annotated, Literal

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field

from guardrail_policies.conditions import Category
from guardrail_policies.detectors.patterns import compile_regex

Pattern = Annotated[str, AfterValidator(lambda pattern: compile_regex(pattern).pattern)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class SourceRecipe(_Settings):
    """How the rows with one `source` value are used."""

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
    other_languages: bool = Field(
        default=False, description="Its rows are in several languages, and do not say which."
    )
    left_out: bool = Field(default=False, description="Never trained on; measures generalisation.")
    category: str | None = Field(default=None, description="Used where a row names none.")
    vary: Pattern | None = Field(
        default=None, description="A giveaway word, replaced by another each time."
    )


class QuickRecipe(_Settings):
    """The quick tier. Its sizes count only where it is cut from the deep one."""

    layers: int = Field(default=3, ge=1)
    attention_heads: int = Field(default=6, ge=1)
    intermediate: int = Field(default=256, ge=16)
    speed_up: float = Field(default=2.0, gt=0, description="Its learning rate over the deep one's.")
    first_share: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="Share of the rows that it learns from before it sifts.",
    )
    loss: float = Field(
        default=0.01, ge=0, lt=1, description="Share of the deep tier's blocks that it may release."
    )
    margins: dict[Literal["request", "response"], float] = Field(
        default={}, description="Logits below the doubtful band that still go to the deep tier."
    )


class Recipe(_Settings):
    """The settings of a training run, as a recipe file gives them."""

    version: Literal[1] = 1
    name: str = "custom"
    base: str = Field(default="default", description="`default`, a model folder or a Hub id.")
    layers: int | None = Field(default=None, ge=1, description="Keep only the first layers.")
    head_layers: list[int] | None = Field(
        default=None, min_length=1, description="The first is the quick tier's depth."
    )
    deep_share: float = Field(
        default=1.0, gt=0, le=1, description="Share of the sifted passages that are trained on."
    )
    frozen_layers: int = Field(default=0, ge=0, description="Of the deep tier, from the first.")
    vocabulary: int | None = Field(default=None, ge=1000, description="Prune to about this size.")
    quick: QuickRecipe = QuickRecipe()
    epochs: int = Field(default=3, ge=1)
    learning_rate: float = Field(default=5e-5, gt=0)
    layer_decay: float = Field(default=0.92, gt=0, le=1)
    head_learning_rate: float = Field(default=5e-4, gt=0)
    step_tokens: int = Field(default=4096, ge=256)
    validation_share: float = Field(default=0.15, gt=0, lt=1)
    held_out_rows: int | None = Field(
        default=None, ge=1, description="Most held-out rows of one source that are read."
    )
    augment: float = Field(default=1.0, ge=0, le=2, description="Scales every augmentation rate.")
    easy_share: float = Field(
        default=1.0, gt=0, le=1, description="Least chance of a row that the quick tier gets right."
    )
    keep_base: float = Field(
        default=0.0, ge=0, lt=1, description="The base's share in the weights that are written."
    )
    seed: int = 0
    quantise: bool = True
    quick_share: float = Field(
        default=0.25,
        ge=0,
        le=1,
        description="The quick tier's say where both tiers read a passage.",
        validation_alias=AliasChoices("quick_share", "lexical_share"),
    )
    request_weight: float = Field(
        default=0.0, ge=0, le=1, description="How far a harmful request raises its answer's score."
    )
    length_discount: float = Field(default=0.0, ge=0, le=1)
    false_alarm_rate: float = Field(default=0.01, gt=0, lt=1)
    request_false_alarm_rate: float | None = Field(
        default=None, gt=0, lt=1, description="For requests, in place of `false_alarm_rate`."
    )
    escalation_rate: float = Field(default=0.08, gt=0, lt=1)
    languages: list[str] = Field(default=[], description="Rows in any other are unfamiliar.")
    sources: dict[str, SourceRecipe] = {}
    categories: dict[Category, Pattern] = Field(
        default={}, description="Category name to a pattern over each row's `category`."
    )

    def source(self, name: str) -> SourceRecipe:
        """The settings of a source, or the defaults if the recipe does not name it."""
        return self.sources.get(name, _ANY_SOURCE)

    def easy_share_of(self, source: str) -> float:
        """The source's own `easy_share`, or else the recipe's."""
        return self.source(source).easy_share or self.easy_share


_ANY_SOURCE = SourceRecipe()
