"""A model's graphs on ONNX Runtime: int8 on a CPU, half precision on CUDA."""

import contextlib
import importlib.util
import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import onnxruntime
from numpy.typing import NDArray

from guardrail.encoder.quantise import Floats
from guardrail.errors import ConfigError

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_GPU_SETUP = "see 'GPU' in docs/encoder.md"

log = logging.getLogger("guardrail.encoder")


class Folder(Protocol):
    """What a runner needs of a model folder."""

    @property
    def graph_paths(self) -> list[Path]:
        """The ONNX files, in the order in which `Runner.run` numbers them."""

    def half_precision_graphs(self) -> list[bytes]:
        """The same graphs rebuilt in float16, for CUDA."""


class OnnxRunner:
    """A `Runner` with an ONNX Runtime session for each graph."""

    def __init__(self, graphs: Sequence[str | bytes], provider: str, threads: int) -> None:
        self.batch_tokens = 32_768 if provider == CUDA else 1_024
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Lengths vary, so a memory plan for each would only pile up.
        options.enable_mem_pattern = False
        # Each graph has its own threads, which must not spin while another graph works.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Its own fallback to the CPU would hide the cause, and print into a command's output.
        self._sessions = [
            onnxruntime.InferenceSession(
                graph, options, providers=[provider], enable_fallback=False
            )
            for graph in graphs
        ]
        self.provider = self._sessions[0].get_providers()[0]

    def run(self, graph: int, inputs: Mapping[str, NDArray[Any]]) -> Sequence[Floats]:
        outputs: list[Floats] = self._sessions[graph].run(None, inputs)
        return outputs


def open_runner(folder: Folder, device: str, threads: int) -> OnnxRunner:
    """Start the folder's graphs on `device`. Only `auto` falls back from CUDA to the CPU."""
    if device != "cpu":
        try:
            return _on_cuda(folder, threads)
        except ConfigError as error:
            if device == "cuda":
                raise
            if CUDA in onnxruntime.get_available_providers():
                log.warning("the encoder runs on the CPU: %s", error)
    return OnnxRunner([str(path) for path in folder.graph_paths], CPU, threads)


def _on_cuda(folder: Folder, threads: int) -> OnnxRunner:
    if CUDA not in onnxruntime.get_available_providers():
        raise ConfigError(f"encoder.device is cuda, but ONNX Runtime has no {CUDA}; {_GPU_SETUP}")
    if importlib.util.find_spec("onnx") is None:
        raise ConfigError(f"CUDA needs the gpu extra; {_GPU_SETUP}")
    with contextlib.redirect_stdout(sys.stderr):  # it prints each library that it cannot find
        onnxruntime.preload_dlls()
    try:
        runner = OnnxRunner(folder.half_precision_graphs(), CUDA, threads)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ConfigError(f"CUDA did not start: {error}") from error
    if runner.provider != CUDA:  # it falls back to the CPU with only a warning
        raise ConfigError(f"CUDA could open no GPU; {_GPU_SETUP}")
    return runner
