"""Running a tier on many batches at once."""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from guardrail._runtime.cores import default_threads
from guardrail.encoder.quantise import Floats
from guardrail.encoder.tiered.inputs import Embedding, Input
from guardrail.encoder.tiered.network import Tier
from guardrail.training.sampling import batches_by_length

_RATING_TOKENS = 1_024
_MOST_WORKERS = 4


@dataclass(frozen=True)
class Workers:
    """The threads and the device on which batches run."""

    pool: ThreadPoolExecutor
    device: torch.device
    embedding: Embedding

    @property
    def has_bfloat16(self) -> bool:
        """Whether the device computes in bfloat16 natively."""
        if self.device.type == "cuda":
            return bool(torch.cuda.is_bf16_supported())
        return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())

    def working_copy(self, tier: Tier) -> Tier:
        """A copy of the tier on the device, to run batches on.

        Its matrices are in bfloat16 where that is faster, so no batch has to convert them.
        """
        working = copy.deepcopy(tier).to(self.device)
        for part in working.layers.modules():
            if isinstance(part, nn.Linear) and self.has_bfloat16:
                part.bfloat16()
        return working

    def forward(self, working: Tier, inputs: Sequence[Input]) -> Tensor:
        """Run one batch through a working copy. The logits are [rows, spans, outputs]."""
        arrays = self.embedding.to_arrays(inputs)
        tensors = [torch.from_numpy(array).to(self.device) for array in arrays]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.has_bfloat16):
            logits: Tensor = working(*tensors)
        return logits

    def rate(
        self, tier: Tier, inputs: Sequence[Input], on_progress: Callable[[int, int], None]
    ) -> list[Floats]:
        """For each input, the logits of its spans."""
        working = self.working_copy(tier).requires_grad_(False)
        batches = batches_by_length(inputs, _RATING_TOKENS)
        results = self.pool.map(lambda b: self.forward(working, [inputs[i] for i in b]), batches)
        rated: dict[int, Floats] = {}
        for batch, logits in zip(batches, results, strict=True):
            for index, own in zip(batch, logits.cpu().numpy(), strict=True):
                rated[index] = own[: inputs[index].span_count].copy()
            on_progress(len(rated), len(inputs))
        return [rated[index] for index in range(len(inputs))]


@contextmanager
def open_workers(device: torch.device, embedding: Embedding) -> Iterator[Workers]:
    """Start the threads that run batches, and restore torch's thread count afterwards.

    A batch for each core beats all cores sharing each batch. Only the pool's threads flush tiny
    floats to zero, so the caller's arithmetic is unchanged.
    """
    before = torch.get_num_threads()
    cores = min(before, default_threads())
    count = 1 if device.type == "cuda" else min(cores, _MOST_WORKERS)
    torch.set_num_threads(max(1, cores // count))
    pool = ThreadPoolExecutor(count, initializer=torch.set_flush_denormal, initargs=(True,))
    try:
        yield Workers(pool, device, embedding)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)
