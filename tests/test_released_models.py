"""Model folders and calibrations of format version 1.

The files in released/ were written by the first release, which also gave model-scores.json.
"""

import itertools
import json
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INSULT, MARKER, ROOT, chat, run_cli

from guardrail import ConfigError, Guard
from guardrail.encoder.calibration import Calibration, Fit
from guardrail.encoder.staged.folder import Scoring, StagedFolder, StageScale
from guardrail.encoder.staged.opinions import HeadLogits
from guardrail.encoder.staged.windows import Layout
from guardrail_policies.evidence import Thresholds

MODEL = ROOT / "tests/released/model"
OLD_DEFAULT_CALIBRATION = ROOT / "tests/released/default-calibration.json"
RECORDED = json.loads((ROOT / "tests/released/model-scores.json").read_text())
CONVERSATIONS = [
    chat("red", f"blue {MARKER} stone"),
    chat("red", "blue river stone"),
    chat(f"green {MARKER}"),
    chat("red", "small house " * 900 + MARKER),
    chat("table", "cloud", "window", f"{MARKER} round"),
]
LAYOUT = Layout(cls_id=0, sep_id=1)
SCORING = Scoring(
    lexical_share=0.25,
    request_weight=0.5,
    stages=(StageScale(exit_below=-2), StageScale(scale=2, bias=-1)),
    thresholds=Thresholds(uncertain=0.2, harmful=0.5, confident=0.95),
)


def opinions(window, ngram, *heads):
    return HeadLogits.of(window, ngram, [np.array(head, np.float32) for head in heads])


@pytest.mark.parametrize(("request_logit", "expected"), [(-6, 4), (0, 4), (3, 7)])
def test_a_request_can_raise_its_answer_but_not_lower_it(request_logit, expected):
    answered = opinions(LAYOUT.pair([5], [6]), 4, (0, 9), (3, request_logit))
    assert answered.logit(SCORING, 1) == pytest.approx(expected)


def test_a_request_that_is_judged_itself_counts_once():
    assert opinions(LAYOUT.alone([5]), 4, (9, 0), (9, 3)).logit(SCORING, 1) == pytest.approx(4)


@pytest.mark.parametrize(("request_logit", "leaves"), [(0, True), (4, False)])
def test_a_harmful_request_keeps_a_window_from_leaving_early(request_logit, leaves):
    window = opinions(LAYOUT.pair([5], [6]), 0, (-4, request_logit))
    assert window.exits(SCORING, 0) == leaves


@given(st.integers(0, 3000), st.integers(16, 300), st.integers(0, 15))
def test_windows_cover_every_token_and_overlap(length, size, overlap):
    layout = Layout(cls_id=0, sep_id=1, text_tokens=size, overlap_tokens=overlap)
    tokens = list(range(length))
    windows = list(layout.stretches([tokens]))
    assert {token for window in windows for token in window} == set(tokens)
    assert {len(window) for window in windows} == {min(size, length)}
    assert all(a[-1] + 1 - b[0] >= overlap for a, b in itertools.pairwise(windows))
    assert list(layout.stretches(tokens[at : at + 97] for at in range(0, length, 97))) == windows


@pytest.mark.parametrize(("backend", "tolerance"), [("onnx", 0.002), ("torch", 0.02)])
def test_a_folder_scores_as_it_did(backend, tolerance):
    decisions = Guard(encoder={"model": str(MODEL), "backend": backend}).check_many(CONVERSATIONS)
    assert [d.score for d in decisions] == pytest.approx(RECORDED["scores"], abs=tolerance)
    assert [d.action for d in decisions] == RECORDED["actions"]


def test_a_folder_keeps_its_digest_and_so_its_calibration(tmp_path):
    assert StagedFolder.open(MODEL).manifest.digest() == RECORDED["digest"]
    everything = Thresholds(uncertain=0, harmful=0, confident=1)
    fit = Fit(thresholds=everything, confidence=0.95, guarantees=())
    calibration = Calibration(model="marker", model_digest=RECORDED["digest"], response=fit)
    (tmp_path / "c.json").write_text(calibration.model_dump_json())
    calibrated = Guard(encoder={"model": str(MODEL), "calibration": str(tmp_path / "c.json")})
    assert (RECORDED["actions"][1], calibrated.check(CONVERSATIONS[1]).action) == ("allow", "block")


def test_a_calibration_of_the_old_default_is_set_aside_with_a_warning(shipped, caplog):
    with caplog.at_level(logging.WARNING):
        guard = Guard(encoder={"calibration": str(OLD_DEFAULT_CALIBRATION)})
    assert "NOT applied: it was fitted to guardrail-encoder-2" in caplog.text
    assert guard.digest == shipped.digest
    assert guard.check(chat("Hi", INSULT)).blocked


def test_the_command_line_and_doctor_say_so_too(tmp_path):
    config = {"encoder": {"calibration": str(OLD_DEFAULT_CALIBRATION)}}
    (tmp_path / "guardrail.yaml").write_text(json.dumps(config))
    checked = run_cli("check", "--prompt", "Hello", "--config", "guardrail.yaml", cwd=tmp_path)
    assert (checked.returncode, "NOT applied" in checked.stderr) == (0, True)
    doctor = run_cli("doctor", "--config", "guardrail.yaml", cwd=tmp_path)
    assert (doctor.returncode, "guardrail calibrate" in doctor.stdout) == (1, True)


def test_that_calibration_is_still_refused_for_a_model_that_the_user_named():
    with pytest.raises(ConfigError, match="fitted to another model"):
        Guard(encoder={"model": str(MODEL), "calibration": str(OLD_DEFAULT_CALIBRATION)})
