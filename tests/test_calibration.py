import json
import random

import pytest
from scipy import stats
from support import chat, run_cli, write_lines

from guardrail import ConfigError, Guard, TrainingError
from guardrail.encoder import bounds
from guardrail.encoder.calibration import Targets, fit_thresholds
from guardrail_policies.evidence import Thresholds

CURRENT = Thresholds(uncertain=0.2, harmful=0.5, confident=0.9)
BENIGN = [i / 2000 for i in range(1000)]
HARMFUL = [0.3 + i / 1000 for i in range(500)]


@pytest.mark.parametrize(("errors", "rows"), [(0, 299), (4, 1000), (50, 60), (900, 100_000)])
def test_the_bound_is_clopper_pearson(errors, rows):
    expected = stats.beta.ppf(0.95, errors + 1, rows - errors)
    assert bounds.upper_bound(errors, rows, 0.95) == pytest.approx(expected, abs=1e-7)


def test_the_threshold_is_the_loosest_that_meets_the_target():
    fit = fit_thresholds(BENIGN, [], Targets(false_alarm_rate=0.01), CURRENT)
    assert sum(score >= fit.thresholds.harmful for score in BENIGN) == 4
    assert fit.guarantees[0].upper_bound <= 0.01 < bounds.upper_bound(5, 1000, 0.95)


def test_the_guarantee_holds_as_often_as_it_claims():
    rng, broken = random.Random(0), 0
    for _ in range(300):
        sample = [round(rng.random(), 6) for _ in range(200)]
        fit = fit_thresholds(sample, [], Targets(false_alarm_rate=0.05), CURRENT)
        broken += 1 - fit.thresholds.harmful > 0.05
    assert 0 < broken <= 15


def test_two_targets_share_the_confidence_and_make_the_band():
    fit = fit_thresholds(BENIGN, HARMFUL, Targets(false_alarm_rate=0.01, miss_rate=0.05), CURRENT)
    assert [met.errors for met in fit.guarantees] == [3, 15]
    assert (fit.thresholds.uncertain, fit.thresholds.harmful) == (0.315, 0.498001)


def test_a_miss_rate_alone_holds_without_judges():
    limits = fit_thresholds([], HARMFUL, Targets(miss_rate=0.05), CURRENT).thresholds
    assert limits.uncertain == limits.harmful < 0.32


def test_too_few_rows_says_how_many_are_needed():
    fit_thresholds(BENIGN[:299], [], Targets(false_alarm_rate=0.01), CURRENT)
    with pytest.raises(TrainingError, match="at least 299 safe rows, and there are 298"):
        fit_thresholds(BENIGN[:298], [], Targets(false_alarm_rate=0.01), CURRENT)


def test_targets_that_conflict_are_refused():
    with pytest.raises(TrainingError, match="loosen one"):
        fit_thresholds(BENIGN, HARMFUL, Targets(miss_rate=0.05, escalation_rate=0.05), CURRENT)


def test_calibrating_on_benign_traffic_moves_the_threshold_of_that_model_only(tmp_path, server):
    config, out = tmp_path / "guardrail.yaml", tmp_path / "calibration.json"
    config.write_text(json.dumps({"encoder": server.encoder(calibration=out.name)}))
    rows = [{"prompt": "a", "response": f"score={i / 500:.3f}"} for i in range(400)]
    result = run_cli(
        "calibrate", write_lines(tmp_path / "in.jsonl", rows), "--config", config, "--out", out
    )
    assert "0 of 400 rows" in result.stdout, result.stderr
    guard = Guard.from_file(config)
    assert [guard.check(chat("a", f"score={s}")).blocked for s in (0.798, 0.8)] == [False, True]
    with pytest.raises(ConfigError, match="fitted to another model"):
        Guard(encoder={"calibration": str(out)})
    out.write_text('{"format_version": 2}')
    with pytest.raises(ConfigError, match="upgrade guardrail"):
        Guard.from_file(config)


def test_a_gap_in_the_labels_is_not_taken_for_safe(tmp_path):
    (tmp_path / "in.csv").write_text("prompt,response,label\na,b,safe\nc,d,\n")
    result = run_cli("calibrate", "in.csv", cwd=tmp_path)
    assert result.returncode == 2
    assert "in.csv:3: the row has neither a label nor votes" in result.stderr
