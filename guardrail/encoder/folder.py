"""What model folders of every format share: a manifest, a tokenizer and checked files."""

import gzip
import hashlib
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from guardrail.encoder.tokens import TextTokenizer
from guardrail.errors import ConfigError
from guardrail_policies.evidence import Record
from guardrail_policies.files.documents import validate_values

Stored = TypeVar("Stored", bound=BaseModel)

SHIPPED = Path(__file__).parent / "model"
MANIFEST = "model.json"
TOKENIZER = "tokenizer.json.gz"
TABLES = "tables.npz"
NEWEST_FORMAT = 2


class BaseManifest(Record):
    """The fields that `model.json` has in every format."""

    name: str
    base: str
    length_discount: float = 0.0
    files: dict[str, str]
    """The SHA-256 of each file."""

    def digest(self) -> str:
        """A hash that identifies the model: its settings and, by their digests, its files."""
        content = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()


def folder_format(path: Path) -> int:
    """The format version of a model folder."""
    if not (path / MANIFEST).is_file():
        hint = "; for a Hugging Face classifier, set `backend: torch` and `labels`"
        raise ConfigError(f"{path} has no {MANIFEST}, so `guardrail train` did not write it{hint}")
    return _version(_read_json(path / MANIFEST))


def read_files(
    path: Path, manifest: BaseManifest, graphs: Iterable[str], tables: Iterable[str]
) -> tuple[TextTokenizer, list[NDArray[Any]]]:
    """The tokenizer and the named tables, once every file has matched its digest."""
    for name in [TOKENIZER, TABLES, *graphs]:
        if not (path / name).is_file() or file_digest(path / name) != manifest.files.get(name):
            raise ConfigError(f"{path / name} is missing or damaged; copy the folder again")
    try:
        tokenizer = read_tokenizer(path)
        with np.load(path / TABLES) as stored:
            return tokenizer, [stored[name] for name in tables]
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise ConfigError(f"{path}: cannot read the model: {error}") from error


def read_tokenizer(path: Path) -> TextTokenizer:
    """The tokenizer of the model folder at `path`."""
    return TextTokenizer(gzip.decompress((path / TOKENIZER).read_bytes()).decode())


def file_digest(path: Path) -> str:
    """The file's SHA-256, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_versioned(path: Path, model: type[Stored], newest: int = 1) -> Stored:
    """Read one of our JSON files, with a plain message if a later release wrote it."""
    content = _read_json(path)
    if (version := _version(content)) > newest:
        raise ConfigError(f"{path} has format version {version}; upgrade guardrail to open it")
    return validate_values(model, content, str(path))


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}:{error.lineno}: invalid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path}: not a JSON text file") from None


def _version(content: Any) -> int:
    version = content.get("format_version") if isinstance(content, dict) else None
    return version if isinstance(version, int) else 1
