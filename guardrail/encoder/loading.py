"""From the `encoder` setting to a running encoder."""

import re
from pathlib import Path
from typing import Any

from guardrail._runtime.cores import default_threads
from guardrail._runtime.extras import needs_extra
from guardrail.config.encoder import EncoderConfig
from guardrail.encoder.base import Encoder, Runner
from guardrail.encoder.calibration import apply_calibration
from guardrail.encoder.folder import MANIFEST, SHIPPED, TABLES, TOKENIZER, folder_format
from guardrail.encoder.staged.encoder import StagedEncoder
from guardrail.encoder.staged.folder import StagedFolder
from guardrail.encoder.tiered.encoder import TieredEncoder
from guardrail.encoder.tiered.folder import GRAPHS, TieredFolder
from guardrail.errors import ConfigError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def load_encoder(config: EncoderConfig) -> Encoder[Any] | None:
    """Load the configured encoder and apply its calibration. None for `encoder: none`."""
    if config.model == "none":
        return None
    encoder = _open(config)
    if config.calibration:
        apply_calibration(encoder, Path(config.calibration), config.model == "default")
    return encoder


def open_folder(model: str) -> StagedFolder | TieredFolder:
    """Open one of our model folders, in whichever format it has."""
    path = locate_model(model)
    return StagedFolder.open(path) if folder_format(path) == 1 else TieredFolder.open(path)


def _open(config: EncoderConfig) -> Encoder[Any]:
    if config.backend == "vllm":
        from guardrail.encoder.external.vllm import VllmClassifier

        return VllmClassifier(config)
    if config.backend == "onnx":
        from guardrail.encoder.onnx_runner import open_runner

        folder = open_folder(config.model)
        runner = open_runner(folder, config.device, config.threads or default_threads())
        return _encoder(folder, runner, config)
    with needs_extra("local", "the torch backend"):
        import torch

        from guardrail.encoder.torch_runner import TorchRunner, torch_device

        torch.set_num_threads(config.threads or min(torch.get_num_threads(), default_threads()))
        if not is_model_folder(config.model):
            from guardrail.encoder.external.hugging_face import HuggingFaceClassifier

            return HuggingFaceClassifier(config)
    folder = open_folder(config.model)
    if isinstance(folder, StagedFolder):
        from guardrail.encoder.staged.network import restore_stages

        on_torch = TorchRunner(restore_stages(folder), torch_device(config.device))
    else:
        from guardrail.encoder.tiered.network import restore_tiers

        on_torch = TorchRunner(restore_tiers(folder), torch_device(config.device))
    return _encoder(folder, on_torch, config)


def _encoder(
    folder: StagedFolder | TieredFolder, runner: Runner, config: EncoderConfig
) -> Encoder[Any]:
    if isinstance(folder, StagedFolder):
        return StagedEncoder(folder, runner, config.early_exit)
    return TieredEncoder(folder, runner, config.early_exit)


def is_model_folder(model: str) -> bool:
    """Whether `model` is the default model or a local folder that has our manifest."""
    return model == "default" or (Path(model) / MANIFEST).is_file()


def locate_model(model: str) -> Path:
    """The folder for `default`, a path or a Hub id. A Hub model is downloaded if need be."""
    if model == "default":
        return SHIPPED
    if Path(model).is_dir():
        return Path(model)
    if not _HUB_ID.fullmatch(model) or Path(model).parent.is_dir():
        raise ConfigError(f"encoder: {model!r} is not `default`, `none`, a folder or a Hub id")
    from huggingface_hub import snapshot_download

    try:
        files = [MANIFEST, TOKENIZER, TABLES, *GRAPHS, "stage-*"]
        return Path(snapshot_download(model, allow_patterns=files))
    except Exception as error:  # the Hub client raises its own errors and its HTTP library's
        raise ConfigError(
            f"encoder: {model!r} is no folder here, and the Hub did not serve it "
            f"({type(error).__name__})"
        ) from error
