"""What a process that runs the encoder asks of Ray, and makes of what it gets."""

from typing import Any

import ray

from guardrail.config.encoder import EncoderConfig


def wanted_by(encoder: EncoderConfig) -> dict[str, Any]:
    """The cores and the GPU to ask Ray for, to run this encoder.

    It asks for no more cores than a node has, or Ray would wait for ever to place it.
    """
    nodes = ray.nodes() if ray.is_initialized() else []  # type: ignore[no-untyped-call]
    largest = max((node["Resources"].get("CPU", 0) for node in nodes), default=0)
    threads = encoder.threads or 1
    cores = min(threads, int(largest) or threads)
    return {"num_cpus": cores, "num_gpus": int(encoder.device == "cuda")}


def fitted(encoder: EncoderConfig) -> EncoderConfig:
    """The config with as many threads as Ray gave cores, unless it sets its own.

    Other workers share the machine, so the encoder must not take all its cores.
    """
    if encoder.threads:
        return encoder
    assigned = ray.get_runtime_context().get_assigned_resources()  # type: ignore[no-untyped-call]
    return encoder.model_copy(update={"threads": max(1, int(assigned.get("CPU", 1)))})
