"""A ModernBERT-family checkpoint from the Hub or a folder, as the start of a deep tier."""

from collections.abc import Iterable
from typing import Any, get_args

import torch

from guardrail.encoder.quantise import pack_embedding
from guardrail.encoder.shape import Shape
from guardrail.encoder.tiered.inputs import Embedding, Frame
from guardrail.encoder.tiered.network import Tier
from guardrail.encoder.tokens import TextTokenizer
from guardrail.errors import TrainingError
from guardrail.training.recipe import Recipe
from guardrail.training.vocabulary import prune_vocabulary
from guardrail_policies.evidence import Signal

_LAYER_NAMES = {
    "attention_norm": "attn_norm",
    "qkv": "attn.Wqkv",
    "attention_out": "attn.Wo",
    "mlp_norm": "mlp_norm",
    "mlp_in": "mlp.Wi",
    "mlp_out": "mlp.Wo",
}


def load_pretrained(recipe: Recipe, texts: Iterable[str]) -> tuple[Tier, TextTokenizer, Embedding]:
    """Load the recipe's base as a deep tier, with its tokenizer and token table.

    `texts` decide which tokens stay, if the recipe prunes the vocabulary.
    """
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    try:
        config = AutoConfig.from_pretrained(recipe.base)
        _refuse_unsupported(config, recipe.base)
        weights = AutoModel.from_pretrained(recipe.base, dtype=torch.float32).state_dict()
        original: Any = AutoTokenizer.from_pretrained(recipe.base)
    except (OSError, ValueError) as error:
        raise TrainingError(f"cannot load the base model {recipe.base!r}: {error}") from error
    tokenizer = TextTokenizer(original.backend_tokenizer.to_str())
    table = weights["embeddings.tok_embeddings.weight"].numpy()
    frame = Frame(cls_id=config.cls_token_id, sep_id=config.sep_token_id)
    if recipe.vocabulary:
        control_ids = [frame.cls_id, frame.sep_id]
        tokenizer, kept = prune_vocabulary(tokenizer, texts, recipe.vocabulary, control_ids)
        table = table[kept]
        frame = Frame(cls_id=len(kept) - 2, sep_id=len(kept) - 1)
    tier = Tier(_shape(config, recipe, len(table)))
    state = {"embedding_norm.weight": weights["embeddings.norm.weight"]}
    for name in tier.layers.state_dict():
        index, part, _ = name.split(".")
        state[f"layers.{name}"] = weights[f"layers.{index}.{_LAYER_NAMES[part]}.weight"]
    tier.load_state_dict(state, strict=False)
    # The table is frozen, so the layers learn on the very values that will be shipped.
    return tier, tokenizer, Embedding(*pack_embedding(table), frame)


def _refuse_unsupported(config: Any, base: str) -> None:
    if config.model_type != "modernbert":
        raise TrainingError(f"{base!r} is a {config.model_type} model, not a ModernBERT")
    if config.attention_bias or config.mlp_bias or config.norm_bias:
        raise TrainingError(f"{base!r} has bias terms, which are not supported")
    if config.hidden_activation not in ("gelu", "silu"):
        raise TrainingError(f"{base!r} uses {config.hidden_activation}; only gelu and silu work")


def _shape(config: Any, recipe: Recipe, vocabulary: int) -> Shape:
    depth = min(recipe.layers or config.num_hidden_layers, config.num_hidden_layers)
    heads = recipe.head_layers or [depth]
    if heads != sorted(set(heads)) or heads[0] < 1 or heads[-1] != depth:
        raise TrainingError(f"head_layers must rise and end at layer {depth}, not {heads}")
    return Shape(
        vocabulary=vocabulary,
        width=config.hidden_size,
        attention_heads=config.num_attention_heads,
        intermediate=config.intermediate_size,
        global_layers=[kind == "full_attention" for kind in config.layer_types[:depth]],
        local_radius=config.local_attention // 2,
        global_theta=config.rope_parameters["full_attention"]["rope_theta"],
        local_theta=config.rope_parameters["sliding_attention"]["rope_theta"],
        norm_epsilon=config.norm_eps,
        head_layers=[depth],
        categories=list(recipe.categories),
        activation=config.hidden_activation,
        signals=list(get_args(Signal)),
    )
