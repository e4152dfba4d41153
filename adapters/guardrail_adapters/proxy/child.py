"""A proxy in a child process, for the conformance run and for benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from guardrail import ConfigError

READY = "guarding at "
_START_SECONDS = 120


class ChildProxy(NamedTuple):
    """A running proxy: its base URL, its process, and the file that holds its standard error."""

    url: str
    process: subprocess.Popen[bytes]
    log: Path


@contextmanager
def child_proxy(
    config: Mapping[str, Any], policy: Mapping[str, Any], workers: int = 1
) -> Iterator[ChildProxy]:
    """Start a proxy on a free loopback port, wait until it serves, and kill it afterwards."""
    with tempfile.TemporaryDirectory(prefix="guardrail-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        files = {"policy": policy, "guardrail": {**config, "policy": "policy.yaml"}}
        for file, content in files.items():
            (folder / f"{file}.yaml").write_text(json.dumps(content, ensure_ascii=False), "utf-8")
        command = [sys.executable, "-m", "guardrail_adapters.cli", "serve", "--port", "0"]
        command += ["--config", str(folder / "guardrail.yaml"), "--workers", str(workers)]
        log = folder / "log"
        environment = os.environ | {"TMPDIR": name}  # it is killed, so it cannot tidy up itself
        with (
            log.open("wb") as output,
            subprocess.Popen(command, stderr=output, env=environment) as process,
        ):
            try:
                yield ChildProxy(_wait_for_url(process, log), process, log)
            finally:
                process.kill()


def _wait_for_url(process: subprocess.Popen[bytes], log: Path) -> str:
    give_up = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < give_up:
        url, newline, _ = log.read_text(errors="replace").partition(READY)[2].partition("\n")
        if newline:
            return url.strip()
        time.sleep(0.05)
    raise ConfigError(f"the proxy did not start: {log.read_text(errors='replace').strip()}")
