"""`guardrail review`."""

import asyncio
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlencode

import typer

from guardrail import InputError
from guardrail.audit.label_file import labels_beside
from guardrail_adapters.cli import options
from guardrail_adapters.cli.terminal import ProgressBars, note, say
from guardrail_adapters.review.filters import Filter
from guardrail_adapters.review.passages import PassageFinder
from guardrail_policies.evidence import Action
from guardrail_policies.files.documents import validate_values

if TYPE_CHECKING:
    from guardrail_adapters.review.reviewed_log import ReviewedLog


def review(
    log: Annotated[Path, typer.Argument(help="An audit log. Its rotated files are read too.")],
    out: Annotated[
        Path | None, typer.Option(help="Write a CSV file to label, and open no page.")
    ] = None,
    read: Annotated[
        Path | None, typer.Option(help="Save the labels of such a file, as CSV or Excel.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Where labels are saved. By default, LOG.labels.")
    ] = None,
    action: Annotated[Action | None, typer.Option(help="Only where this was done.")] = None,
    shadow_action: Annotated[
        Action | None, typer.Option(help="Only where this is done with shadow mode lifted.")
    ] = None,
    rule: Annotated[str | None, typer.Option(help="Only where this rule matched.")] = None,
    key: Annotated[str | None, typer.Option(help="Only the API key of this name.")] = None,
    since: Annotated[str | None, typer.Option(help="As in 2026-03-01T14:30, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(help="Up to, and without, this time.")] = None,
    label: Annotated[
        Literal["none", "right", "wrong"] | None, typer.Option(help="Only with this label.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A guardrail.yaml, whose encoder finds the passages.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="By default, a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    encoding: options.Encoding = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out.")] = False,
) -> None:
    """Look through a log's decisions on a local page, and call them right or wrong."""
    from guardrail_adapters.review.reviewed_log import open_reviewed_log

    tests = {"action": action, "shadow_action": shadow_action, "rule": rule, "key": key}
    wanted = validate_values(
        Filter, {**tests, "since": since, "until": until, "label": label}, "review"
    )
    if read and (out or wanted != Filter()):
        raise InputError("--read saves every label of the file, so it takes no --out or filter")
    if not log.name:
        raise InputError(f"{log} is a folder; name the audit log in it")
    labels = labels or labels_beside(log)
    if out:
        _refuse_unfit_out(out, overwrite, [log, labels])
    finder = PassageFinder(options.load_settings(config).encoder)
    with ExitStack() as stack:
        stack.enter_context(closing(finder))
        with ProgressBars() as bars:
            opened = stack.enter_context(open_reviewed_log(log, labels, bars.progress))
        for remark in opened.remarks():
            note(remark)
        if read:
            _read_back(opened, read, encoding)
        elif out:
            _export(opened, wanted, finder, out)
        else:
            _serve(opened, wanted, finder, port, browser)


def _refuse_unfit_out(out: Path, overwrite: bool, kept: list[Path]) -> None:
    if out.suffix.lower() != ".csv" or not out.parent.is_dir():
        raise InputError(f"--out must name a .csv file in a folder that exists, not {out}")
    if any(out.resolve() == path.resolve() for path in kept):
        raise InputError(f"--out, {out}, is the log or its labels; choose another")
    if out.exists() and not overwrite:
        raise InputError(
            f"{out} exists, and may hold labels; save them with --read, or pass --overwrite"
        )


def _export(log: "ReviewedLog", wanted: Filter, finder: PassageFinder, out: Path) -> None:
    from guardrail_adapters.review.search import totals_by_rule
    from guardrail_adapters.review.sheet import write_sheet

    count = write_sheet(log, wanted, finder, out, note)
    for rule, own in totals_by_rule(log.search().counts(wanted)).items():
        say(f"{own['matched']:>9,}  {rule}")
    say(f"wrote {count:,} decisions to {out}; fill in `label` with right or wrong, then run")
    say(f"guardrail review {log.path} --read {out}")


def _read_back(log: "ReviewedLog", sheet: Path, encoding: str | None) -> None:
    from guardrail_adapters.review.sheet import read_sheet

    filled_in = read_sheet(log, sheet, encoding, note)
    if not filled_in:
        raise InputError(f"{sheet}: the label column is empty; fill it in with right or wrong")
    saved = log.labels.current()
    new = [label for label in filled_in if saved.get(label.decision) != label]
    replaced = sum(label.decision in saved for label in new)
    log.labels.save(new)
    reviews = Counter(label.review for label in filled_in)
    say(
        f"{reviews['right']:,} right and {reviews['wrong']:,} wrong: {len(new) - replaced:,} new "
        f"and {replaced:,} changed in {log.labels.path}"
    )


def _serve(
    log: "ReviewedLog", wanted: Filter, finder: PassageFinder, port: int, browser: bool
) -> None:
    import webbrowser

    from guardrail_adapters.review.server import ReviewServer

    def announce(address: str) -> None:
        if query := urlencode(wanted.model_dump(mode="json", exclude_none=True)):
            address = address.replace("#", f"?{query}#")
        note(f"review at {address}")
        note(f"labels are saved in {log.labels.path} as you make them; Ctrl+C stops")
        if browser:  # some browsers do not return until they are closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with suppress(KeyboardInterrupt):
        asyncio.run(ReviewServer(log, finder).serve(port, announce))
