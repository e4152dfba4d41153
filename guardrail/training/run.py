"""One training run, from labelled rows to a model folder."""

import hashlib
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from guardrail.encoder.batch import to_arrays
from guardrail.encoder.folder import MANIFEST, Manifest, ModelFolder, Scoring, StageScale
from guardrail.encoder.loading import is_model_folder, locate_model
from guardrail.encoder.network import Network
from guardrail.encoder.threads import default_threads
from guardrail.encoder.tokens import TextTokenizer
from guardrail.encoder.torch_runner import restore_network, torch_device
from guardrail.encoder.windows import Layout
from guardrail.errors import TrainingError
from guardrail.labelled import LabelledRow
from guardrail.training.balance import balance_channels
from guardrail.training.difficulty import favour_hard
from guardrail.training.examples import Split, split_rows, to_examples, within_caps
from guardrail.training.familiarity import fit_familiarity, widen_familiarity
from guardrail.training.linear import fit_ngrams
from guardrail.training.loop import fit
from guardrail.training.pretrained import load_pretrained
from guardrail.training.recipe import Recipe
from guardrail.training.report import Figures, build_report
from guardrail.training.sampling import Step, draw_epoch, into_steps
from guardrail.training.scoring import UNFITTED
from guardrail.training.validation import Observer, validate
from guardrail.training.writing import write_manifest, write_weights

CHECKPOINT = "checkpoint.pt"
REPORT = "report.json"


@dataclass(frozen=True)
class _Start:
    network: Network
    tokenizer: TextTokenizer
    layout: Layout
    folder: ModelFolder | None
    """The model being fine-tuned, where it is one of ours."""


def train(
    rows: list[LabelledRow], recipe: Recipe, out: Path, device: str, observer: Observer
) -> Figures:
    """Train, or go on from the checkpoint in `out`, and return the report."""
    _claim(out)
    split = split_rows(rows, recipe)
    _refuse_one_sided(split)
    where = torch_device(device)
    torch.set_num_threads(min(torch.get_num_threads(), default_threads()))
    torch.set_flush_denormal(True)
    torch.manual_seed(recipe.seed)
    start = _load(recipe)
    recipe = _with_defaults_of(start, recipe)
    network, tokenizer, base = start.network, start.tokenizer, start.folder

    examples = to_examples(split.train, recipe, tokenizer)
    pool = examples
    if base and recipe.favours_hard_rows:
        pool = favour_hard(examples, base, recipe, partial(observer.progress, "finding hard rows"))
    epochs = [draw_epoch(pool, recipe, tokenizer, start.layout, e) for e in range(recipe.epochs)]
    steps = [step for e, drawn in enumerate(epochs) for step in into_steps(drawn, recipe, e)]
    observer.note(
        f"{len(split.train):,} rows to train on, {len(split.validation):,} to validate, "
        f"{len(split.left_out):,} left out; {len(steps):,} steps on {where}"
    )
    sample = [torch.from_numpy(a) for a in to_arrays([window for window, _ in epochs[0][:48]])]
    if base is None:
        network.standardise_heads(*sample)
    if (out / CHECKPOINT).exists():
        observer.note(f"resuming from {out / CHECKPOINT}")
    out.mkdir(parents=True, exist_ok=True)
    fit(
        network, steps, recipe, out / CHECKPOINT, run_digest(steps, recipe), where,
        partial(observer.progress, "training"),
    )  # fmt: skip
    ngrams = fit_ngrams([row for drawn in epochs for row in drawn], base.ngrams if base else None)
    if base and recipe.keep_base:
        _move_towards(network, restore_network(base), recipe.keep_base)
        ngrams += recipe.keep_base * (base.ngrams - ngrams)
    if recipe.quantise:
        balance_channels(network, *sample)

    familiarity = (
        widen_familiarity(base.familiarity, examples, recipe)
        if base
        else fit_familiarity(examples, recipe, tokenizer, network.shape.vocabulary)
    )
    unscaled = Scoring(
        lexical_share=recipe.lexical_share,
        request_weight=recipe.request_weight,
        stages=(StageScale(),) * len(network.heads),
        thresholds=UNFITTED,
    )
    draft = Manifest(
        name=recipe.name,
        base=base.manifest.name if base else Path(recipe.base).name,
        shape=network.shape,
        layout=start.layout,
        response=unscaled,
        request=unscaled.model_copy(update={"request_weight": 0.0}),
        length_discount=recipe.length_discount,
        files=write_weights(out, network, tokenizer, ngrams, familiarity, recipe.quantise),
    )
    folder = ModelFolder(out, draft, tokenizer, ngrams.astype("f2").astype("f4"), familiarity)
    manifest, held_out = validate(folder, base.manifest if base else None, split, recipe, observer)
    report = build_report(
        within_caps(split.train, recipe, recipe.epochs), held_out, manifest, recipe
    )
    (out / REPORT).write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    write_manifest(out, manifest)
    (out / CHECKPOINT).unlink()
    return report


def run_digest(steps: list[Step], recipe: Recipe) -> str:
    """Covers what decides the weights, so that other settings may change before resuming."""
    used = {"base", "layers", "head_layers", "learning_rate", "layer_decay", "head_learning_rate"}
    digest = hashlib.sha256(recipe.model_dump_json(include={*used, "request_weight"}).encode())
    for window, example in (row for step in steps for batch in step for row in batch):
        labels = example.harmful, example.request_harmful, example.categories, example.weight
        digest.update(repr((window.ids, labels)).encode())
    return digest.hexdigest()


@torch.no_grad()
def _move_towards(network: Network, base: Network, share: float) -> None:
    for trained, original in zip(network.parameters(), base.parameters(), strict=True):
        trained.lerp_(original, share)


def _claim(out: Path) -> None:
    if (out / MANIFEST).exists():
        raise TrainingError(f"{out} already holds a finished model; choose another --out")
    occupied = out.is_file() or (
        out.is_dir() and any(p.suffix != ".partial" for p in out.iterdir())
    )
    if occupied and not (out / CHECKPOINT).exists():
        raise TrainingError(f"{out} is not an empty folder; choose another --out")


def _refuse_one_sided(split: Split) -> None:
    for harmful, kind in ((True, "harmful"), (False, "safe")):
        if not any(row.harmful == harmful for row in split.train):
            raise TrainingError(
                f"no {kind} row is left to train on, and training needs both kinds; "
                "`guardrail calibrate` works from safe rows alone"
            )


def _load(recipe: Recipe) -> _Start:
    if not is_model_folder(recipe.base):
        if recipe.favours_hard_rows or recipe.keep_base:
            raise TrainingError("easy_share and keep_base need a guardrail model as the base")
        return _Start(*load_pretrained(recipe), None)
    if recipe.layers or recipe.head_layers:
        raise TrainingError(
            "layers and head_layers cannot change when fine-tuning a guardrail model"
        )
    folder = ModelFolder.open(locate_model(recipe.base))
    return _Start(restore_network(folder), folder.tokenizer, folder.manifest.layout, folder)


def _with_defaults_of(start: _Start, recipe: Recipe) -> Recipe:
    """What the recipe leaves unsaid about categories and scoring stays as the base has it."""
    names = start.network.shape.categories
    if unknown := recipe.categories.keys() - set(names):
        raise TrainingError(f"the base model has no head for the categories {sorted(unknown)}")
    patterns = {name: rf"\b{name}\b" for name in names} | recipe.categories
    inherited: dict[str, float] = {}
    if start.folder:
        base = start.folder.manifest
        inherited = {
            "lexical_share": base.response.lexical_share,
            "request_weight": base.response.request_weight,
            "length_discount": base.length_discount,
        }
    unsaid = {key: value for key, value in inherited.items() if key not in recipe.model_fields_set}
    return recipe.model_copy(update={**unsaid, "categories": patterns})
