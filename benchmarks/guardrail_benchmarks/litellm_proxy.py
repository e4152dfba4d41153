"""A real LiteLLM proxy on loopback: the baseline of the proxy benchmark."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

KEY = "sk-loopback-only-0123456789"
_START_SECONDS = 180


@contextmanager
def litellm_proxy(
    program: Path, models: Mapping[str, tuple[str, str]], guardrails: Sequence[object] = ()
) -> Iterator[str]:
    """Start LiteLLM's proxy, and yield its base URL.

    `models` maps each name to LiteLLM's model and that model's base URL.
    """
    listed = [
        {"model_name": name, "litellm_params": {"model": model, "api_base": url, "api_key": "k"}}
        for name, (model, url) in models.items()
    ]
    config = {
        "model_list": listed,
        "guardrails": guardrails,
        "general_settings": {"master_key": KEY},
    }
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Without these it fetches tables when it starts, and logs each request.
    quiet = {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    quiet |= {
        f"LITELLM_LOCAL_{name}": "True" for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS")
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "litellm.yaml")
        log = Path(folder, "log")
        file.write_text(json.dumps(config))
        command = [str(program), "--config", str(file), "--host", "127.0.0.1", "--port", str(port)]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=errors, env=os.environ | quiet
            ) as process,
        ):
            try:
                give_up = time.monotonic() + _START_SECONDS
                while not _accepts(port):
                    if process.poll() is not None or time.monotonic() > give_up:
                        raise RuntimeError(f"LiteLLM did not start:\n{log.read_text()}")
                    time.sleep(0.2)
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                process.kill()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
