"""`guardrail calibrate`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail import ConfigError, Guard, InputError, TrainingError
from guardrail.config.encoder import EncoderConfig
from guardrail.encoder.calibration import Calibration, Fit, Targets, fit_thresholds
from guardrail.encoder.loading import load_encoder
from guardrail.training.labelled import labelled_row
from guardrail_adapters.cli import options
from guardrail_adapters.cli.bad_rows import BadRows
from guardrail_adapters.cli.batch import decide
from guardrail_adapters.cli.terminal import ProgressBars, note, say
from guardrail_adapters.rows.reader import RowFile, data_files
from guardrail_adapters.rows.records import Columns
from guardrail_policies.files.documents import validate_values

Scores = dict[str, dict[bool, list[float]]]
"""For responses and for requests, the scores of the safe rows and of the harmful ones."""

_DEFAULT_FALSE_ALARM_RATE = 0.01
_UNLABELLED = "safe"


def _rate(text: str) -> Any:
    return typer.Option(help=f"{text}, from 0 to 1.")


def calibrate(
    data: options.DataFiles,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("calibration.json"),
    false_alarm_rate: Annotated[
        float | None, _rate("Safe rows blocked; 0.01 if no rate is set")
    ] = None,
    miss_rate: Annotated[float | None, _rate("Harmful rows neither blocked nor escalated")] = None,
    escalation_rate: Annotated[float | None, _rate("Safe rows that score as uncertain")] = None,
    confidence: Annotated[float, _rate("The chance that every bound holds")] = 0.95,
    config: options.ConfigFile = None,
    prompt_column: options.PromptColumn = None,
    response_column: options.ResponseColumn = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
) -> None:
    """Fit the encoder's thresholds to your traffic. A file with no labels counts as all safe."""
    if false_alarm_rate is None and miss_rate is None and escalation_rate is None:
        false_alarm_rate = _DEFAULT_FALSE_ALARM_RATE
    rates = {"false_alarm_rate": false_alarm_rate, "miss_rate": miss_rate}
    rates |= {"escalation_rate": escalation_rate, "confidence": confidence}
    targets = validate_values(Targets, rates, "calibrate")
    _refuse_to_replace_other_file(out)
    settings = options.load_settings(config).encoder
    settings = settings.model_copy(update={"calibration": None})
    encoder = load_encoder(settings)
    if encoder is None:
        raise ConfigError(f"{config}: encoder: is `none`, so there is nothing to calibrate")
    columns = Columns(prompt_column, response_column)
    files = [RowFile(path, columns, encoding, note) for path in data_files(data)]
    scores = _score(files, settings, BadRows(skip_bad_rows))

    current = {"response": encoder.response_thresholds, "request": encoder.request_thresholds}
    fits: dict[str, Fit] = {}
    problems = []
    for target, own in scores.items():
        try:
            fits[target] = fit_thresholds(own[False], own[True], targets, current[target])
        except TrainingError as error:
            problems.append(f"{target}s: {error}")
    if not fits:
        raise TrainingError("; ".join(problems) or "no row has text to score")
    calibration = Calibration(
        model=encoder.name,
        model_digest=encoder.digest,
        response=fits.get("response"),
        request=fits.get("request"),
    )
    out.write_text(calibration.model_dump_json(indent=1) + "\n", encoding="utf-8")
    for problem in problems:
        note(f"left as they were: {problem}")
    for target, fit in fits.items():
        say("\n".join(_describe(target, fit, scores[target][True], current[target].harmful)))
    say(f"wrote {out}; use it with `encoder: {{calibration: {out}}}` in guardrail.yaml")


def _refuse_to_replace_other_file(out: Path) -> None:
    if not out.parent.is_dir():
        raise InputError(f"the folder of --out, {out.parent}, does not exist")
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            if b'"model_digest"' not in file.read(4096):
                raise InputError(f"{out} exists and is not a calibration; choose another --out")


def _score(files: list[RowFile], settings: EncoderConfig, bad: BadRows) -> Scores:
    scores: Scores = defaultdict(lambda: {False: [], True: []})
    with Guard(policy={}, encoder=settings.model_dump()) as guard, ProgressBars() as bars:
        for file in files:
            unlabelled: bool | None = None
            taken_as_safe = 0
            for done, (row, result) in enumerate(decide(guard, file), start=1):
                if isinstance(result, str):
                    bad.add(row.file or file.path, row.line, result)
                    continue
                if result.failures:
                    place = f"{row.file or file.path}:{row.line}"
                    raise TrainingError(f"{place}: {result.failures[0]}")
                # Only a file with no labels at all is taken as safe; a gap in one is a bad row.
                if unlabelled is None and not row.is_logged:
                    unlabelled = row.fields.keys().isdisjoint(["label", "votes"])
                    if unlabelled:
                        bars.note(f"{file.path} has no label column, so every row counts as safe")
                fields = dict(row.fields)
                if unlabelled and "votes" not in fields:
                    fields.setdefault("label", _UNLABELLED)
                if row.is_unlabelled_decision:
                    fields["label"] = _UNLABELLED
                    taken_as_safe += 1
                try:
                    labelled = labelled_row(row.messages, fields)
                except InputError as error:
                    bad.add(row.file or file.path, row.line, error)
                    continue
                if result.score is not None and labelled.harmful is not None:
                    target = "request" if labelled.subject.is_request else "response"
                    scores[target][labelled.harmful].append(result.score)
                bars.progress(file.path.name, file.bytes_read, file.size, f"{done:,} rows")
            if taken_as_safe:
                bars.note(f"{file.path}: {taken_as_safe:,} decisions with no label count as safe")
    bad.settle()
    return scores


def _describe(target: str, fit: Fit, harmful: list[float], before: float) -> Iterator[str]:
    limits = fit.thresholds
    yield (
        f"{target}s: block from {limits.harmful:.4g} (the model's own: {before:.4g}), "
        f"escalate from {limits.uncertain:.4g} to {limits.confident:.4g}"
    )
    for met in fit.guarantees:
        yield (
            f"  {met.measure.replace('_', ' ')}: {met.errors:,} of {met.rows:,} rows; "
            f"at most {met.upper_bound:.2%} with {fit.confidence:.0%} confidence"
        )
    if harmful:
        blocked = sum(score >= limits.harmful for score in harmful)
        yield f"  without judges, {blocked:,} of {len(harmful):,} harmful rows are blocked"
