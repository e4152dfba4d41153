"""A small audit log with text, and running the commands that read one."""

import csv

from support import EMAIL, MARKER, MARKER_POLICY, chat
from typer.testing import CliRunner

from guardrail import Guard
from guardrail.audit.label_file import LabelFile, labels_beside
from guardrail.audit.labels import label_for
from guardrail.audit.reading import read_log
from guardrail_adapters.cli.main import app

ANSWERS = ["fine", f"it is {MARKER}", f"ask {EMAIL}", "rude score=0.99", "blunt score=0.6"]


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def write_log(path, answers=ANSWERS, encoder="none", policy=MARKER_POLICY, **audit):
    with Guard(policy=policy, encoder=encoder, audit={"path": path, "text": True} | audit) as guard:
        for answer in answers:
            guard.check(chat("hi", answer))
    return path


def save_labels(log, *reviews):
    """One review for each decision, in order. None leaves it unlabelled."""
    pairs = zip(read_log(log), reviews, strict=True)
    LabelFile(labels_beside(log)).save([label_for(e, review) for e, review in pairs if review])
    return labels_beside(log)


def read_sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(path, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path
