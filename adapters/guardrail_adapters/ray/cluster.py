"""Joining the cluster that RAY_ADDRESS names, or starting one that keeps to this machine."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from guardrail import ConfigError
from guardrail._runtime.extras import needs_extra

# Despite its name it holds on Linux too: Ray then binds to loopback and seeks no other address.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_CLUSTER_FILE = "ray_bootstrap_config.yaml"


def named_address() -> str | None:
    """The cluster that RAY_ADDRESS names, or None if one is to be started here."""
    address = os.environ.get("RAY_ADDRESS", "").strip()
    if "://" in address:
        raise ConfigError(
            "RAY_ADDRESS should be HOST:PORT or auto, since Ray Data does not work through a URL; "
            "run this on a node of the cluster, or by `ray job submit`"
        )
    return None if address in ("", "local") else address


@contextmanager
def connected(feature: str) -> Iterator[None]:
    """Join a Ray cluster, or start one, until the `with` block ends.

    Enter this before anything imports Ray, which reads its settings on import.
    """
    address = named_address()
    settings = {"RAY_USAGE_STATS_ENABLED": "0"}
    if address is None:
        settings |= _LOOPBACK_ONLY
    with _environment(settings), ExitStack() as stack:
        with needs_extra("ray", feature):
            import ray
            import ray.data
            from ray.exceptions import RayError

        if address is None:
            settings = {"HOME": stack.enter_context(_home_with_cluster_file())}
        stack.callback(ray.shutdown)
        try:
            with _environment(settings):
                ray.init(
                    address or "local",
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,  # standard output may be carrying the results
                )
        except (OSError, RayError, RuntimeError, ValueError) as error:
            failed = f"join the Ray cluster at {address} (RAY_ADDRESS)" if address else "start Ray"
            raise ConfigError(f"cannot {failed}: {error}") from None
        yield


@contextmanager
def _home_with_cluster_file() -> Iterator[str]:
    """Links to all that the home folder holds, and an empty description of the cluster.

    Without that file Ray asks the clouds' metadata addresses where it runs, even with its usage
    statistics off.
    """
    with tempfile.TemporaryDirectory(prefix="guardrail-") as folder:
        for entry in Path.home().glob("*"):
            if entry.name != _CLUSTER_FILE:
                Path(folder, entry.name).symlink_to(entry)
        Path(folder, _CLUSTER_FILE).write_text("{}\n", encoding="utf-8")
        yield folder


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)
