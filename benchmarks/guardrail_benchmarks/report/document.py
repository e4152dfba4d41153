"""Writes results.json."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from guardrail_benchmarks.results import Results
from guardrail_benchmarks.run import FORMAT_VERSION, Manifest


def document(manifest: Manifest, results: Results) -> str:
    """The text of results.json."""
    content = {
        "format_version": FORMAT_VERSION,
        "suite": manifest.suite,
        "complete": manifest.finished is not None,
        **results.headline,
        "summary": results.summary,
        "figures": results.figures,
        "tables": results.tables,
        "plots": results.plots,
        "run": manifest.model_dump(),
    }
    return json.dumps(content, indent=1, default=_plain, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not is_dataclass(value):
        raise TypeError(f"{type(value).__name__} cannot be stored")
    return {each.name: getattr(value, each.name) for each in fields(value) if each.repr}
