"""What `scan --engine ray` runs on. Importing this does not import Ray."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from guardrail import ConfigError
from guardrail.config.guard import Config
from guardrail_adapters.ray.cluster import connected, named_address
from guardrail_policies import Policy

if TYPE_CHECKING:
    from guardrail_adapters.ray.scanning import ClusterGuard


@contextmanager
def cluster_guard(
    config: Config, policy: Policy, digest: str, workers: int | None
) -> Iterator["ClusterGuard"]:
    """A stand-in for a guard that checks on a Ray cluster, until the `with` block ends.

    `policy` and `digest` are those of the guard that each worker must match.
    """
    with tempfile.TemporaryDirectory(prefix="guardrail-") as folder:
        config = _with_shared_store(config, Path(folder))
        with connected("--engine ray"):
            from guardrail_adapters.ray.scanning import ClusterGuard

            yield ClusterGuard(config, policy, digest, workers)


def _with_shared_store(config: Config, folder: Path) -> Config:
    """Workers that each kept their own count would each spend the judges' whole budget."""
    if not config.judges or config.store.url != "memory":
        return config
    if named_address() is None:
        store = config.store.model_copy(update={"url": f"sqlite:{folder / 'store.db'}"})
        return config.model_copy(update={"store": store})
    if config.panel.budget.is_limited:
        raise ConfigError(
            "panel.budget needs a store that all Ray workers share; "
            "set `store: redis://HOST:PORT/DB` in the config"
        )
    return config
