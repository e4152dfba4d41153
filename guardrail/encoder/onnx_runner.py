"""The stages on ONNX Runtime: int8 on a CPU, half precision on CUDA."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from guardrail.encoder.folder import ModelFolder
from guardrail.encoder.quantise import Floats
from guardrail.errors import ConfigError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_GPU_SETUP = "see 'GPU' in docs/encoder.md"


class OnnxRunner:
    def __init__(self, stages: Sequence[str | bytes], provider: str, threads: int) -> None:
        self.batch_tokens = 32_768 if provider == CUDA else 1_024
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Lengths vary, so a memory plan for each would only pile up.
        options.enable_mem_pattern = False
        # Each stage has its own threads, which must not spin while another stage works.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._sessions = [
            onnxruntime.InferenceSession(stage, options, providers=[provider]) for stage in stages
        ]
        for session in self._sessions:
            session.disable_fallback()
        self.provider = self._sessions[0].get_providers()[0]

    def run(self, stage: int, state: NDArray[Any], sides: Floats) -> tuple[Floats, Floats]:
        hidden, logits = self._sessions[stage].run(None, {"state": state, "sides": sides})
        return hidden, logits


def open_runner(folder: ModelFolder, device: str, threads: int) -> OnnxRunner:
    if device != "cpu":
        try:
            return _on_cuda(folder, threads)
        except ConfigError:
            if device == "cuda":
                raise
    return OnnxRunner([str(path) for path in folder.stage_paths], CPU, threads)


def half_precision_stages(folder: ModelFolder) -> list[bytes]:
    from guardrail.encoder.graph import build_stage, read_weights

    shape, weights = folder.manifest.shape, read_weights(folder.stage_paths)
    return [build_stage(shape, weights, i, "float16") for i in range(len(shape.head_layers))]


def _on_cuda(folder: ModelFolder, threads: int) -> OnnxRunner:
    if CUDA not in onnxruntime.get_available_providers():
        raise ConfigError(f"encoder.device is cuda, but ONNX Runtime has no {CUDA}; {_GPU_SETUP}")
    if importlib.util.find_spec("onnx") is None:
        raise ConfigError(f"encoder.device is cuda, which needs the gpu extra; {_GPU_SETUP}")
    onnxruntime.preload_dlls()
    try:
        runner = OnnxRunner(half_precision_stages(folder), CUDA, threads)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ConfigError(f"encoder.device is cuda, but CUDA did not start: {error}") from error
    if runner.provider != CUDA:  # it falls back to the CPU with only a warning
        raise ConfigError(f"encoder.device is cuda, but no GPU could be opened; {_GPU_SETUP}")
    return runner
