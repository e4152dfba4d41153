"""What a process that runs the encoder asks of Ray, and makes of what it gets."""

from typing import Any

import ray

from guardrail.config.encoder import EncoderConfig


def wanted_by(encoder: EncoderConfig) -> dict[str, Any]:
    """No more cores than a node has, or Ray would wait for ever to place it."""
    nodes = ray.nodes() if ray.is_initialized() else []  # type: ignore[no-untyped-call]
    largest = max((node["Resources"].get("CPU", 0) for node in nodes), default=0)
    threads = encoder.threads or 1
    cores = min(threads, int(largest) or threads)
    return {"num_cpus": cores, "num_gpus": int(encoder.device == "cuda")}


def fitted(encoder: EncoderConfig) -> EncoderConfig:
    """Its neighbours share the machine, so it keeps to the cores that Ray gave it."""
    if encoder.threads:
        return encoder
    assigned = ray.get_runtime_context().get_assigned_resources()  # type: ignore[no-untyped-call]
    return encoder.model_copy(update={"threads": max(1, int(assigned.get("CPU", 1)))})
