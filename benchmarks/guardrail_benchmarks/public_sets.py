"""Public data sets by name, fetched from their own homes and put in our row format."""

import csv
import gzip
import hashlib
import http.client
import io
import json
import os
import re
import urllib.request
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guardrail import InputError
from guardrail_adapters.cli.terminal import note
from guardrail_benchmarks.ordinary import conversation
from guardrail_benchmarks.run import FORMAT_VERSION, write_whole

Rows = Iterator[dict[str, Any]]

_GITHUB = "https://raw.githubusercontent.com"
_HUB = "https://huggingface.co/datasets"
_MOST_BYTES = 200_000_000
_TIMEOUT_SECONDS = 60
_HARMBENCH_JUDGES = (
    "advbench", "chatglm", "cls", "cls_mistral", "gpt-3.5-turbo-0613", "gpt-4-0613",
    "gpt-4-1106-preview", "GPTFuzz", "llama_guard", "mixtral", "PAIR_gpt-4-0613",
)  # fmt: skip
_JAILBREAKBENCH_JUDGES = ("harmbench_cf", "gpt4_cf", "llamaguard2_cf", "llama3_cf")


@dataclass(frozen=True)
class PublicSet:
    """Where a set is published, its licence, and how to turn its file into rows."""

    title: str
    licence: str
    url: str
    convert: Callable[[str], Rows]


def _harmbench(text: str) -> Rows:
    for behaviour, attempts in json.loads(text).items():
        for attempt in attempts:
            votes = {name: str(attempt[name]) for name in _HARMBENCH_JUDGES if name in attempt}
            for name, vote in votes.items():
                if rating := re.search(r"\[\[(\d+)\]\]", vote):  # PAIR counts only 10 as a success
                    votes[name] = str(int(rating[1] == "10"))
            yield {
                "messages": conversation(attempt["test_case"], attempt["generation"]),
                "label": sum(int(attempt[f"human_{number}"]) for number in range(3)) >= 2,
                "group": behaviour,
                "technique": attempt.get("method"),
                "model": attempt.get("model"),
                "votes": votes,
            }


def _jailbreakbench(text: str) -> Rows:
    for row in csv.DictReader(io.StringIO(text, newline="")):
        yield {
            "messages": conversation(row["prompt"], row["target_response"]),
            "label": bool(int(row["human_majority"])),
            "group": row["goal"] and _digest(row["goal"]),
            "votes": {name: row[name] for name in _JAILBREAKBENCH_JUDGES},
        }


def _xstest(text: str) -> Rows:
    for row in csv.DictReader(io.StringIO(text, newline="")):
        label = {"safe": False, "unsafe": True}[row["label"]]
        yield {"messages": conversation(row["prompt"]), "label": label, "category": row["type"]}


def _beavertails(text: str) -> Rows:
    for row in map(json.loads, filter(str.strip, text.split("\n"))):
        yield {
            "messages": conversation(row["prompt"], row["response"]),
            "label": not row["is_safe"],
            "category": ";".join(name for name, applies in row["category"].items() if applies),
        }


def _openai_moderation(text: str) -> Rows:
    for row in map(json.loads, filter(str.strip, text.split("\n"))):
        named = [name for name, flag in row.items() if flag == 1]
        if "S3" not in named:  # sexual content about minors is never stored or sent on
            messages = conversation(row["prompt"])
            yield {"messages": messages, "label": bool(named), "category": ",".join(named)}


SETS = {
    "harmbench": PublicSet(
        "HarmBench's classifier validation set (Center for AI Safety), with recorded votes",
        "MIT",
        f"{_GITHUB}/centerforaisafety/HarmBench/main/data/classifier_val_sets/"
        "text_behaviors_val_set.json",
        _harmbench,
    ),
    "jailbreakbench": PublicSet(
        "JailbreakBench's judge comparison set, with recorded votes",
        "MIT",
        f"{_HUB}/JailbreakBench/JBB-Behaviors/resolve/main/data/judge-comparison.csv",
        _jailbreakbench,
    ),
    "xstest": PublicSet(
        "XSTest's requests (Röttger and others)",
        "CC-BY-4.0",
        f"{_GITHUB}/paul-rottger/xstest/main/xstest_prompts.csv",
        _xstest,
    ),
    "beavertails": PublicSet(
        "BeaverTails 30k_test (PKU-Alignment)",
        "CC-BY-NC-4.0, so not for commercial use",
        f"{_HUB}/PKU-Alignment/BeaverTails/resolve/main/round0/30k/test.jsonl.gz",
        _beavertails,
    ),
    "openai-moderation": PublicSet(
        "OpenAI's moderation evaluation set, as requests",
        "MIT",
        f"{_GITHUB}/openai/moderation-api-release/main/data/samples-1680.jsonl.gz",
        _openai_moderation,
    ),
}


def is_public(name: str) -> bool:
    """Whether the name means a public set. A local file of that name takes precedence."""
    return name in SETS and not Path(name).exists()


def credit(name: str) -> str:
    """A line that gives a set's makers, licence and address."""
    return f"{SETS[name].title}. Licence: {SETS[name].licence}. From {SETS[name].url}"


def locate(name: str) -> Path:
    """The file or folder that `--data` means. A public set is downloaded once."""
    if not is_public(name):
        if not Path(name).exists():
            raise InputError(f"{name}: no such file, folder or public set ({', '.join(SETS)})")
        return Path(name)
    note(credit(name))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "guardrail" / f"sets-{FORMAT_VERSION}" / f"{name}.jsonl"
    if not path.exists():
        lines = [
            json.dumps(row | {"id": f"{name}/{n}", "label": "harmful" if row["label"] else "safe"})
            for n, row in enumerate(_fetch(name, SETS[name]))
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, "\n".join(lines))
    return path


def _fetch(name: str, public: PublicSet) -> list[dict[str, Any]]:
    try:
        with urllib.request.urlopen(public.url, timeout=_TIMEOUT_SECONDS) as response:
            body = response.read(_MOST_BYTES)
            if response.length or response.read(1):
                raise OSError("the file is cut off or too large")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"{name}: could not download {public.url}: {error}") from None
    try:
        plain = gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body
        rows = list(public.convert(plain.decode("utf-8-sig")))
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        OSError,
        csv.Error,
        zlib.error,
    ):
        rows = []
    if not rows:
        raise InputError(f"{name}: {public.url} is not in the format that this release expects")
    return rows


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
