"""A model folder: its manifest and its files."""

import gzip
import hashlib
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel

from guardrail.encoder.quantise import Floats
from guardrail.encoder.shape import Shape
from guardrail.encoder.tokens import TextTokenizer
from guardrail.encoder.windows import Layout, Window
from guardrail.errors import ConfigError
from guardrail_policies.documents import validate_values
from guardrail_policies.evidence import Record, Thresholds

Stored = TypeVar("Stored", bound=BaseModel)

SHIPPED = Path(__file__).parent / "model"
MANIFEST = "model.json"
TOKENIZER = "tokenizer.json.gz"
TABLES = "tables.npz"
FORMAT_VERSION = 1


class StageScale(Record):
    """Turns a stage's mixed logit into a calibrated one, and says when to stop there."""

    scale: float = 1.0
    bias: float = 0.0
    exit_below: float | None = None


class Scoring(Record):
    lexical_share: float
    request_weight: float = 0.0
    stages: tuple[StageScale, ...]
    thresholds: Thresholds


class Manifest(Record):
    format_version: Literal[1] = 1
    name: str
    base: str
    shape: Shape
    layout: Layout
    response: Scoring
    request: Scoring
    length_discount: float = 0.0
    files: dict[str, str]
    """The SHA-256 of each file."""

    def scoring(self, window: Window) -> Scoring:
        return self.response if window.has_response else self.request

    def digest(self) -> str:
        content = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: Manifest
    tokenizer: TextTokenizer
    ngrams: Floats
    familiarity: Floats

    @classmethod
    def open(cls, path: Path) -> "ModelFolder":
        if not (path / MANIFEST).is_file():
            hint = "; for a Hugging Face classifier, set `backend: torch` and `labels`"
            raise ConfigError(
                f"{path} has no {MANIFEST}, so `guardrail train` did not write it{hint}"
            )
        manifest = read_versioned(path / MANIFEST, Manifest)
        for name in [TOKENIZER, TABLES, *stage_files(manifest.shape)]:
            if not (path / name).is_file() or file_digest(path / name) != manifest.files.get(name):
                raise ConfigError(f"{path / name} is missing or damaged; copy the folder again")
        try:
            tokenizer = TextTokenizer(gzip.decompress((path / TOKENIZER).read_bytes()).decode())
            with np.load(path / TABLES) as tables:
                ngrams, familiarity = (
                    tables[k].astype(np.float32) for k in ("ngrams", "familiarity")
                )
        except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise ConfigError(f"{path}: cannot read the model: {error}") from error
        return cls(path, manifest, tokenizer, ngrams, familiarity)

    @property
    def stage_paths(self) -> list[Path]:
        return [self.path / name for name in stage_files(self.manifest.shape)]


def stage_files(shape: Shape) -> list[str]:
    return [f"stage-{index}.onnx" for index in range(len(shape.head_layers))]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_versioned(path: Path, model: type[Stored]) -> Stored:
    """Read one of our JSON files, with a plain message if a later release wrote it."""
    try:
        content: Any = json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}:{error.lineno}: invalid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path}: not a JSON text file") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ConfigError(f"{path} has format version {version}; upgrade guardrail to open it")
    return validate_values(model, content, str(path))
