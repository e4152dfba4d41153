"""A judge in this process, whose verdict is read from one forward pass."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from guardrail._runtime.cores import default_threads
from guardrail.config.judges import JudgeConfig
from guardrail.encoder.torch_runner import torch_device
from guardrail.errors import ConfigError
from guardrail.judges.backends.base import Backend, JudgeError, JudgeReply
from guardrail.judges.formats.base import Prompt

# A guard model that gives its own labels less than this has not understood its prompt.
_LEAST_LABEL_CHANCE = 0.1


class LocalBackend(Backend):
    """Runs a Hugging Face model on torch, and picks the likelier verdict from its next token."""

    def __init__(self, config: JudgeConfig) -> None:
        self._device = torch_device(config.device)
        torch.set_num_threads(min(torch.get_num_threads(), default_threads()))
        dtype = "auto" if self._device.type == "cuda" else torch.float32
        settings: dict[str, Any] = {"dtype": dtype, **config.options}
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(config.model)
            model: Any = AutoModelForCausalLM.from_pretrained(config.model, **settings)
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"judge {config.name}: cannot load {config.model!r}: {error}"
            ) from error
        if not self._tokenizer.chat_template:
            raise ConfigError(f"judge {config.name}: {config.model!r} has no chat template")
        self._model = model.to(self._device).eval()
        self.after_fork()

    async def complete(self, prompt: Prompt) -> JudgeReply:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._read, prompt)

    def after_fork(self) -> None:
        self._thread = ThreadPoolExecutor(1, "guardrail-local-judge")

    async def aclose(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _read(self, prompt: Prompt) -> JudgeReply:
        text = self._tokenizer.apply_chat_template(
            prompt.messages, tokenize=False, add_generation_prompt=True, **prompt.template_arguments
        )
        ids = self._ids(_with_lead(text, prompt.lead))
        if len(ids) > getattr(self._model.config, "max_position_embeddings", len(ids)):
            raise JudgeError("too_long")
        with torch.inference_mode():
            inputs = torch.tensor([ids], device=self._device)
            logits = self._model(inputs, logits_to_keep=1, use_cache=False).logits[0, -1]
        chances = logits.float().softmax(-1)
        openings = {
            label: {self._ids(form)[0] for form in (label, label.title())}
            for label in prompt.labels
        }
        if sum(map(len, openings.values())) > len(set().union(*openings.values())):
            raise JudgeError("labels_share_a_token")
        shares = {label: float(chances[sorted(tokens)].sum()) for label, tokens in openings.items()}
        total = sum(shares.values())
        if not total > (0 if prompt.choices else _LEAST_LABEL_CHANCE):
            raise JudgeError("unparseable")
        harmful = [share for label, share in shares.items() if prompt.labels[label] == "harmful"]
        harm = sum(harmful) / total
        verdict = "harmful" if harm >= 0.5 else "safe"
        fitting = [word for word in shares if prompt.labels[word] == verdict]
        label = max(fitting, key=shares.__getitem__)
        return JudgeReply(prompt.lead + label + prompt.tail, True, len(ids), 1, round(harm, 4))

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _with_lead(text: str, lead: str) -> str:
    """The prompt followed by `lead`, less any of it that the chat template already wrote."""
    written = next(n for n in range(len(lead), -1, -1) if text.endswith(lead[:n]))
    return text + lead[written:]
