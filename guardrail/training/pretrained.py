"""A ModernBERT-family checkpoint from the Hub or a folder, as the start of a network."""

from typing import Any

import torch

from guardrail.encoder.network import Network
from guardrail.encoder.quantise import pack_embedding, unpack_embedding
from guardrail.encoder.shape import Shape
from guardrail.encoder.tokens import TextTokenizer
from guardrail.encoder.windows import Layout
from guardrail.errors import TrainingError
from guardrail.training.recipe import Recipe

_LAYER_NAMES = {
    "attention_norm": "attn_norm",
    "qkv": "attn.Wqkv",
    "attention_out": "attn.Wo",
    "mlp_norm": "mlp_norm",
    "mlp_in": "mlp.Wi",
    "mlp_out": "mlp.Wo",
}


def load_pretrained(recipe: Recipe) -> tuple[Network, TextTokenizer, Layout]:
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    try:
        shape = _shape(AutoConfig.from_pretrained(recipe.base), recipe)
        weights = AutoModel.from_pretrained(recipe.base, dtype=torch.float32).state_dict()
        tokenizer: Any = AutoTokenizer.from_pretrained(recipe.base)
    except (OSError, ValueError) as error:
        raise TrainingError(f"cannot load the base model {recipe.base!r}: {error}") from error
    network = Network(shape)
    # The table is frozen, so the layers learn on the very values that will be shipped.
    table = unpack_embedding(*pack_embedding(weights["embeddings.tok_embeddings.weight"].numpy()))
    state = {
        "embedding.weight": torch.from_numpy(table),
        "embedding_norm.weight": weights["embeddings.norm.weight"],
    }
    for name in network.layers.state_dict():
        index, part, _ = name.split(".")
        state[f"layers.{name}"] = weights[f"layers.{index}.{_LAYER_NAMES[part]}.weight"]
    network.load_state_dict(state, strict=False)
    layout = Layout(cls_id=tokenizer.cls_token_id, sep_id=tokenizer.sep_token_id)
    return network, TextTokenizer(tokenizer.backend_tokenizer.to_str()), layout


def _shape(config: Any, recipe: Recipe) -> Shape:
    if config.model_type != "modernbert":
        raise TrainingError(f"{recipe.base!r} is a {config.model_type} model, not a ModernBERT")
    if config.attention_bias or config.mlp_bias or config.norm_bias:
        raise TrainingError(f"{recipe.base!r} has bias terms, which are not supported")
    if config.hidden_activation != "gelu":
        raise TrainingError(f"{recipe.base!r} uses {config.hidden_activation}; only gelu works")
    depth = min(recipe.layers or config.num_hidden_layers, config.num_hidden_layers)
    heads = recipe.head_layers or sorted({max(1, depth * sixths // 6) for sixths in (1, 2, 4, 6)})
    if heads != sorted(set(heads)) or heads[0] < 1 or heads[-1] != depth:
        raise TrainingError(f"head_layers must rise and end at layer {depth}, not {heads}")
    return Shape(
        vocabulary=config.vocab_size,
        width=config.hidden_size,
        attention_heads=config.num_attention_heads,
        intermediate=config.intermediate_size,
        global_layers=[kind == "full_attention" for kind in config.layer_types[:depth]],
        local_radius=config.local_attention // 2,
        global_theta=config.rope_parameters["full_attention"]["rope_theta"],
        local_theta=config.rope_parameters["sliding_attention"]["rope_theta"],
        norm_epsilon=config.norm_eps,
        head_layers=heads,
        categories=list(recipe.categories),
    )
