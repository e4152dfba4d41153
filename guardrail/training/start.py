"""What a run starts from: one of our model folders, of either format, or a plain ModernBERT."""

import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import torch

from guardrail.encoder.graph import read_weights
from guardrail.encoder.loading import is_model_folder, open_folder
from guardrail.encoder.quantise import Floats, pack_embedding
from guardrail.encoder.staged.folder import StagedFolder
from guardrail.encoder.tiered.folder import DEEP_CONTEXT_TOKENS, Gauge, Question, TieredFolder
from guardrail.encoder.tiered.inputs import Arrays, Embedding, Frame
from guardrail.encoder.tiered.network import Tier, restore_tiers
from guardrail.encoder.tokens import TextTokenizer
from guardrail.errors import TrainingError
from guardrail.training.examples import Example
from guardrail.training.pretrained import load_pretrained
from guardrail.training.probing import standardise_head
from guardrail.training.pruning import cut_quick_tier
from guardrail.training.recipe import Recipe
from guardrail.training.sampling import any_passage, to_item
from guardrail_policies.evidence import Signal

_SAMPLE_ROWS = 64
_VOCABULARY_CHARACTERS = 600


@dataclass(frozen=True)
class Start:
    """The model that a run trains: both tiers, and what they inherit from the base."""

    name: str
    quick: Tier
    deep: Tier
    tokenizer: TextTokenizer
    embedding: Embedding
    familiarity: Floats | None = None
    """None unless the base is one of our models."""
    gauges: dict[Question, Gauge] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """What the base says of the recipe's keys."""


def load_start(recipe: Recipe, examples: list[Example]) -> Start:
    """Load the recipe's base, cutting a quick tier from it if it has none."""
    if not is_model_folder(recipe.base):
        if recipe.keep_base:
            raise TrainingError("keep_base needs a guardrail model as the base")
        texts = (example.text[:_VOCABULARY_CHARACTERS] for example in examples)
        deep, tokenizer, embedding = load_pretrained(recipe, texts)
        sample = sample_of(examples, tokenizer, embedding)
        standardise_head(deep, sample)
        quick = cut_quick_tier(deep, recipe, sample)
        return Start(Path(recipe.base).name, quick, deep, tokenizer, embedding)
    if recipe.layers or recipe.head_layers or recipe.vocabulary:
        raise TrainingError(
            "layers, head_layers and vocabulary cannot change when fine-tuning a guardrail model"
        )
    folder = open_folder(recipe.base)
    if isinstance(folder, StagedFolder):
        return _from_stages(folder, recipe, examples)
    return _from_tiers(folder)


def sample_of(examples: list[Example], tokenizer: TextTokenizer, embedding: Embedding) -> Arrays:
    """A small, repeatable batch of the examples, on which to measure a tier's activations."""
    rng = random.Random(0)
    chosen = rng.sample(examples, min(len(examples), _SAMPLE_ROWS))
    items = [to_item(any_passage(example, rng), tokenizer) for example in chosen]
    return embedding.to_arrays([item.tokens.with_context(DEEP_CONTEXT_TOKENS) for item in items])


def _from_tiers(folder: TieredFolder) -> Start:
    manifest = folder.manifest
    quick, deep = restore_tiers(folder)
    settings = manifest.model_dump(include={"quick_share", "request_weight", "length_discount"})
    settings["languages"] = list(manifest.languages)
    reading = folder.tokenizer, folder.embedding, folder.familiarity
    return Start(manifest.name, quick, deep, *reading, manifest.gauges, settings)


def _from_stages(folder: StagedFolder, recipe: Recipe, examples: list[Example]) -> Start:
    """Start from a version 1 model, whose network and last head become the deep tier.

    The quick tier is cut from that, and has everything to learn.
    """
    manifest = folder.manifest
    last = len(folder.manifest.shape.head_layers) - 1
    changes = {"head_layers": manifest.shape.head_layers[-1:], "signals": list(get_args(Signal))}
    deep = Tier(manifest.shape.model_copy(update=changes))
    weights = read_weights(folder.graph_paths)
    with torch.no_grad():
        for name, tensor in deep.state_dict().items():
            stored = torch.tensor(weights[name.replace("heads.0.", f"heads.{last}.")])
            tensor[: len(stored)] = stored
    frame = Frame(cls_id=manifest.layout.cls_id, sep_id=manifest.layout.sep_id)
    embedding = Embedding(*pack_embedding(weights["embedding.weight"]), frame)
    quick = cut_quick_tier(deep, recipe, sample_of(examples, folder.tokenizer, embedding))
    gauges: dict[Question, Gauge] = {}
    for question in ("response", "request"):
        scoring = getattr(manifest, question)
        scale = scoring.stages[-1]
        gauges[question] = Gauge(scale=scale.scale, bias=scale.bias, thresholds=scoring.thresholds)
    settings = {
        "quick_share": 0.0,
        "request_weight": manifest.response.request_weight,
        "length_discount": manifest.length_discount,
    }
    reading = folder.tokenizer, embedding, folder.familiarity
    return Start(manifest.name, quick, deep, *reading, gauges, settings)
