"""The `local` backend, extended for conversations."""

import inspect
from typing import Any

import torch
from transformers import DynamicCache, DynamicLayer

from guardrail.config.judges import JudgeConfig
from guardrail.judges.backends.base import JudgeError, JudgeReply
from guardrail.judges.backends.local import LocalBackend
from guardrail.judges.formats.base import Prompt


class LocalDecoder(LocalBackend):
    """A local judge that can also write prose, and reuses its work on earlier turns."""

    def __init__(self, config: JudgeConfig) -> None:
        super().__init__(config)
        self._max_tokens = config.max_tokens
        self._converses = config.format == "chat"
        stops = self._model.generation_config.eos_token_id
        self._stops = {self._tokenizer.eos_token_id, *torch.tensor(stops or []).flatten().tolist()}
        # As its own challenger it holds two conversations in turn, and each keeps its state.
        self._model, self._challenging = _PrefixReuse(self._model), _PrefixReuse(self._model)
        self._opening: object = None
        self._asked: set[int] = set()

    def _read(self, prompt: Prompt) -> JudgeReply:
        if prompt.labels:
            self._opening = prompt.messages[0]
            is_follow_up = self._converses and len(prompt.messages) > 1
            if (request := hash(repr(prompt.messages))) in self._asked and not is_follow_up:
                self._model.forget()  # a repeat is computed afresh, or it would measure nothing
            self._asked.add(request)
            return super()._read(prompt)
        is_judging = prompt.messages[0] == self._opening
        return self._write(self._model if is_judging else self._challenging, prompt)

    def _write(self, model: "_PrefixReuse", prompt: Prompt) -> JudgeReply:
        ids = self._ids(
            self._tokenizer.apply_chat_template(
                prompt.messages, tokenize=False, add_generation_prompt=True
            )
        )
        room = self._max_tokens or prompt.max_tokens
        longest = len(ids) + room
        if longest > getattr(model.config, "max_position_embeddings", longest):
            raise JudgeError("too_long")
        written: list[int] = []
        with torch.inference_mode():
            while len(written) < room:
                inputs = torch.tensor([ids + written], device=self._device)
                token = int(model(inputs).logits[0, -1].argmax())
                if token in self._stops:
                    break
                written.append(token)
        text = self._tokenizer.decode(written, skip_special_tokens=True)
        return JudgeReply(text, len(written) < room, len(ids), len(written))


class _PrefixReuse:
    """A model that keeps the attention state of the tokens shared with its previous input."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.config = model.config
        # transformers renamed this argument during version 5.
        named = inspect.signature(model.forward).parameters
        self._argument = "cache" if "cache" in named else "past_key_values"
        self._cache: Any = None
        self._seen: list[int] = []

    def __call__(self, inputs: torch.Tensor, **_: object) -> Any:
        ids = inputs[0].tolist()
        seen = self._seen
        most = min(len(ids) - 1, len(seen))
        shared = next((index for index in range(most) if ids[index] != seen[index]), most)
        self.forget()  # a pass that fails leaves the state half written
        if not shared or (shared < len(seen) and not self._can_rewind()):
            self._cache = DynamicCache(config=self.config)
            shared = 0
        elif shared < len(seen):
            self._cache.crop(shared - len(seen))
        state = {self._argument: self._cache}
        output = self._model(inputs[:, shared:], logits_to_keep=1, use_cache=True, **state)
        self._seen = ids
        return output

    def forget(self) -> None:
        self._seen = []

    def _can_rewind(self) -> bool:
        """Sliding-window and recurrent layers have forgotten what came before."""
        return all(type(layer) is DynamicLayer for layer in self._cache.layers)
