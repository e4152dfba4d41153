"""The steps that every run shares.

A suite is a package, named in `SUITES`, with two modules. `command.py` has a function named as the
suite, which imports the rest only when it runs, and measures inside `measuring`. `scoring.py` has
`score(run) -> Results`, which reads nothing but the run, and copes with an unfinished one.
"""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from guardrail import InputError
from guardrail_adapters.cli.terminal import note, say
from guardrail_benchmarks import SUITES
from guardrail_benchmarks.report.document import document
from guardrail_benchmarks.report.page import page
from guardrail_benchmarks.results import Results
from guardrail_benchmarks.run import RECORDS, REPORT, RESULTS, Run, open_run, write_whole
from guardrail_benchmarks.spending import CapReachedError


@contextmanager
def measuring(
    out: Path,
    suite: str,
    settings: Mapping[str, Any],
    scoring: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Iterator[Run]:
    """Open the run; afterwards score it and write its report, also if the cap stopped it."""
    with open_run(out, suite, settings, scoring, overwrite) as run:
        try:
            yield run
        except CapReachedError:
            if run.records:
                publish(run)
            raise
        run.finish()
        publish(run)


def score(run: Run) -> Results:
    """Score a run with its suite's own code. Damaged records raise `InputError`."""
    suite = run.manifest.suite
    records = run.folder / RECORDS
    if suite not in SUITES:
        raise InputError(f"{run.folder} is of a suite that this release lacks: {suite:.40}")
    if not run.records:
        raise InputError(f"{records} has no records yet")
    scoring = importlib.import_module(f"guardrail_benchmarks.{suite}.scoring")
    try:
        results: Results = scoring.score(run)
    except KeyError as error:
        raise InputError(f"{run.folder} is damaged: a record or setting lacks {error}") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{records} cannot be scored, and may be damaged: {error}") from error
    if not run.manifest.finished:
        results.summary.insert(0, "This run is unfinished, so its figures cover only a part.")
    return results


def publish(run: Run) -> None:
    """Write the run's results.json and report.html, and print its summary."""
    results = score(run)
    write_whole(run.folder / RESULTS, document(run.manifest, results))
    write_whole(run.folder / REPORT, page([(run.manifest, results)]))
    say("\n".join(results.summary))
    note(f"report: {run.folder / REPORT}")
