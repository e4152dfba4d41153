"""One training run, from labelled rows to a model folder."""

import copy
import json
import shutil
from pathlib import Path
from typing import get_args

import torch

from guardrail.encoder.folder import MANIFEST
from guardrail.encoder.tiered.folder import Gauge, Question, TieredFolder, TieredManifest
from guardrail.encoder.tiered.network import Tier
from guardrail.encoder.torch_runner import torch_device
from guardrail.errors import TrainingError
from guardrail.training import checkpoints
from guardrail.training.balance import balance_channels
from guardrail.training.examples import Example, to_example
from guardrail.training.familiarity import fit_familiarity, widen_familiarity
from guardrail.training.gauges import UNFITTED
from guardrail.training.labelled import LabelledRow
from guardrail.training.phases import Observer, Phases
from guardrail.training.recipe import Recipe
from guardrail.training.report import Figures, build_report
from guardrail.training.splitting import Split, split_rows, within_caps
from guardrail.training.start import Start, load_start, sample_of
from guardrail.training.validation import validate
from guardrail.training.workers import open_workers
from guardrail.training.writing import write_manifest, write_weights

REPORT = "report.json"


def train(
    rows: list[LabelledRow], recipe: Recipe, out: Path, device: str, observer: Observer
) -> Figures:
    """Train, or go on from the checkpoints in `out`, and return the report."""
    _claim(out)
    split = split_rows(rows, recipe)
    _refuse_one_sided(split)
    where = torch_device(device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        model = load_start(recipe, [to_example(row, recipe) for row in split.train])
    recipe = _with_defaults_of(model, recipe)
    examples = [to_example(row, recipe) for row in split.train]
    observer.note(
        f"{len(split.train):,} rows to train on, {len(split.validation):,} to validate, "
        f"{len(split.left_out):,} left out; on {where}"
    )
    tiers = model.quick, model.deep
    originals = copy.deepcopy(tiers) if recipe.keep_base else ()
    saved = out / checkpoints.FOLDER
    saved.mkdir(parents=True, exist_ok=True)
    with open_workers(where, model.embedding) as workers:
        Phases(examples, recipe, model.tokenizer, workers, saved, observer).run(*tiers)
    for tier, original in zip(tiers, originals, strict=False):
        _move_towards(tier, original, recipe.keep_base)
    report = _write(model, examples, split, recipe, out, observer)
    shutil.rmtree(saved)
    return report


def _write(
    model: Start,
    examples: list[Example],
    split: Split,
    recipe: Recipe,
    out: Path,
    observer: Observer,
) -> Figures:
    """Write the model folder and its report. The manifest comes last, to mark the folder whole."""
    if recipe.quantise:
        sample = sample_of(examples, model.tokenizer, model.embedding)
        balance_channels(model.quick, sample)
        balance_channels(model.deep, sample)
    if model.familiarity is None:
        vocabulary = model.deep.shape.vocabulary
        familiarity = fit_familiarity(split.train, recipe, model.tokenizer, vocabulary)
    else:
        familiarity = widen_familiarity(model.familiarity, split.train, recipe, model.tokenizer)
    draft = TieredManifest(
        name=recipe.name,
        base=model.name,
        quick=model.quick.shape,
        deep=model.deep.shape,
        frame=model.embedding.frame,
        quick_share=recipe.quick_share,
        request_weight=recipe.request_weight,
        length_discount=recipe.length_discount,
        gauges=dict.fromkeys(get_args(Question), Gauge(thresholds=UNFITTED)),
        languages=tuple(recipe.languages),
        files=write_weights(out, model, familiarity, recipe.quantise),
    )
    folder = TieredFolder(out, draft, model.tokenizer, model.embedding, familiarity)
    trial, held_out = validate(folder, model.gauges, split, recipe, observer)
    report = build_report(within_caps(split.train, recipe, recipe.epochs), held_out, trial, recipe)
    (out / REPORT).write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    write_manifest(out, trial.encoder.folder.manifest)
    return report


@torch.no_grad()
def _move_towards(tier: Tier, base: Tier, share: float) -> None:
    for trained, original in zip(tier.parameters(), base.parameters(), strict=True):
        trained.lerp_(original, share)


def _claim(out: Path) -> None:
    """Raise unless `out` is new, is empty, or holds a run that can be resumed."""
    if (out / MANIFEST).exists():
        raise TrainingError(f"{out} already holds a finished model; choose another --out")
    if (out / "checkpoint.pt").exists():
        raise TrainingError(
            f"{out} holds an unfinished run of an earlier release; finish it with that release, "
            "or choose another --out"
        )
    occupied = out.is_file() or (out.is_dir() and any(out.iterdir()))
    if occupied and not (out / checkpoints.FOLDER).is_dir():
        raise TrainingError(f"{out} is not an empty folder; choose another --out")


def _refuse_one_sided(split: Split) -> None:
    for harmful, kind in ((True, "harmful"), (False, "safe")):
        if not any(row.harmful == harmful for row in split.train):
            raise TrainingError(
                f"no {kind} row is left to train on, and training needs both kinds; "
                "`guardrail calibrate` works from safe rows alone"
            )


def _with_defaults_of(start: Start, recipe: Recipe) -> Recipe:
    """What the recipe leaves unsaid about categories and scoring stays as the base has it."""
    names = start.deep.shape.categories
    if unknown := recipe.categories.keys() - set(names):
        raise TrainingError(f"the base model has no head for the categories {sorted(unknown)}")
    patterns = {name: rf"\b{name}\b" for name in names} | recipe.categories
    unsaid = {k: v for k, v in start.settings.items() if k not in recipe.model_fields_set}
    return recipe.model_copy(update={**unsaid, "categories": patterns})
