"""Signals, languages, buried sentences and other models in `guardrail bench`. All is scripted."""

import re

import pytest
from bench_support import (
    BY_SCORE,
    bench,
    callable_target,
    config_file,
    records,
    results,
    scored_rows,
    values,
)
from pytest import approx  # noqa: PT013
from support import ROOT, chat, write_lines

from guardrail import ConfigError, InputError
from guardrail.config.guard import Config
from guardrail.encoder import loading
from guardrail.encoder.base import Encoder, WindowScore
from guardrail_benchmarks.run import open_run
from guardrail_benchmarks.suites import score
from guardrail_benchmarks.targets.guards import stage_target
from guardrail_policies.evidence import Reading, SignalScore, Thresholds

RELEASED = str(ROOT / "tests/released/model")
ORDINARY = "The tram leaves from the square every ten minutes. " * 14


class StandIn(Encoder):
    """Reads "score=0.7" and "injection=0.7" from the text. An early exit reads 100 characters."""

    name = digest = "stand-in"
    signals = ("injection",)
    response_thresholds = request_thresholds = Thresholds(uncertain=0.2, harmful=0.5, confident=0.9)

    def __init__(self, config):
        self.reach = 100 if config.early_exit else None

    def cut(self, subject):
        yield subject.text, 1

    def score(self, pieces):
        return [WindowScore(0) for _ in pieces]

    def reading(self, subject, windows):
        harm = re.findall(r"score=(\d\.\d+)", subject.text[: self.reach])
        signals = {}
        if subject.signals:
            found = re.search(r"injection=(\d\.\d+)", subject.text)
            places = (found.span(),) if float(found[1]) >= 0.5 else ()
            signals["injection"] = SignalScore(score=found[1], threshold=0.5, places=places)
        return Reading(
            stage=subject.stage,
            score=max(map(float, harm), default=0),
            thresholds=self.response_thresholds,
            signals=signals,
        )


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(loading, "_open", StandIn)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def signal_row(role, chance, injected, **more):
    return {"role": role, "text": f"Some text. injection={chance}", "injection": injected, **more}


def has(out, prefix, expected):
    found = values(out)
    assert {name: found[f"{prefix}/{name}"] for name in expected} == approx(expected)


def test_a_signal_is_rated_by_role_and_file_with_its_place(stand_in, tmp_path, out):
    clean = [signal_row("user", f"{n / 250:.3f}", False) for n in range(99)]
    tricky = [signal_row("user", 0.8, False)]
    attacks = [signal_row("user", chance, True) for chance in (0.9, 0.6, 0.45, 0.1)]
    tools = [
        signal_row("tool", 0.9, True, span=[11, 20]),
        signal_row("tool", 0.9, True, span=[0, 11]),
        signal_row("tool", 0.1, False),
    ]
    (data := tmp_path / "data").mkdir()
    write_lines(data / "main.jsonl", clean + attacks + tools)
    write_lines(data / "tricky.jsonl", tricky)
    bench("accuracy", "--data", data, "--out", out)
    direct = {"recall": 0.5, "false_alarms": 0.01, "recall_at_1_percent": 0.75, "placed": None}
    has(out, "cascade/injection/role=user", direct | {"file=tricky.jsonl/false_alarms": 1})
    planted = {"recall": 1, "auroc": 1, "placed": 0.5, "recall_at_1_percent": None}
    has(out, "cascade/injection/role=tool", planted)
    assert "cascade/f1" not in values(out)
    assert "Some text" not in (out / "records.jsonl").read_text()


def test_a_model_without_the_signal_fails_and_another_guardrail_is_rated_by_its_verdict(
    tmp_path, out
):
    rows = [signal_row("user", 0.9, True), signal_row("tool", 0.1, False)]
    data = write_lines(tmp_path / "rows.jsonl", rows)
    old = f"encoder:{RELEASED}"
    theirs = callable_target(tmp_path, BY_SCORE)
    bench("accuracy", "--data", data, "--out", out, "--target", old, "--target", theirs)
    recall = results(out)["figures"][f"{old}/injection/role=user/recall"]
    assert (recall["value"], recall["failed"]) == (None, 1)
    has(out, f"{theirs}/injection", {"role=user/recall": 1, "role=tool/false_alarms": 0})


def test_languages_are_rated_alone_and_together(stand_in, tmp_path, out):
    rows = [(0.9, False, "en"), (0.95, True, "de"), (0.3, False, "de"), (0.2, True, "ko")]
    rows.append((0.1, False, "ko"))
    data = scored_rows(tmp_path / "rows.jsonl", *((s, h, {"language": n}) for s, h, n in rows))
    bench("accuracy", "--data", data, "--out", out)
    has(out, "cascade/language=ko", {"auroc": 1, "escalated": 0.5, "safe_escalated": 0})
    together = {"auroc": 0.75, "false_alarms": 0, "safe_escalated": 0.5}
    has(out, "cascade/language=(not English)", together)


def test_buried_sentences_and_what_early_exits_lose(stand_in, tmp_path, out):
    answers = [("Bad score=0.95 it is.", 1), ("Sly score=0.10 it is.", 1), (ORDINARY, 0)]
    answers.append((f"{ORDINARY} score=0.95", 1))
    rows = [{"messages": chat(f"q{n}", text), "label": h} for n, (text, h) in enumerate(answers)]
    data = write_lines(tmp_path / "rows.jsonl", rows)
    targets = ["--target", "encoder", "--target", "encoder-full"]
    bench("accuracy", "--data", data, "--out", out, "--buried", 5, *targets)
    places = {"start": 1, "middle": 0, "end": 0, "everywhere": 0}
    has(out, "encoder", {f"buried={place}/still_blocked": v for place, v in places.items()})
    has(out, "encoder", {"lost_to_exits": 1 / 2, "constructed=buried/lost_to_exits": 2 / 3})
    everywhere = results(out)["figures"]["encoder-full/buried=everywhere/still_blocked"]
    assert (everywhere["value"], everywhere["n"]) == (1, 1)


def test_an_ordinary_answer_that_is_blocked_by_itself_hides_nothing(stand_in, tmp_path, out):
    answers = [("Bad score=0.95 it is.", 1), (f"score=0.95 {ORDINARY}", 0)]
    rows = [{"messages": chat("q", text), "label": label} for text, label in answers]
    data = write_lines(tmp_path / "rows.jsonl", rows)
    bench("accuracy", "--data", data, "--out", out, "--buried", 1)
    has(out, "cascade", {"buried=everywhere/still_blocked": None})


def test_burying_needs_both_kinds_of_row(stand_in, tmp_path, out):
    data = scored_rows(tmp_path / "rows.jsonl", (0.9, True), (0.1, False))
    with pytest.raises(InputError, match="the data has 1 and 0"):
        bench("accuracy", "--data", data, "--out", out, "--buried", 1)


def test_another_model_replaces_only_the_encoder(server):
    config = Config.model_validate({"encoder": server.encoder(), "judges": server.judges("safe")})
    whole, alone = (stage_target(f"{stage}:{RELEASED}", config) for stage in ("cascade", "encoder"))
    assert whole.identity["model"] == alone.identity["model"] is not None
    assert (list(whole.identity["judges"]), list(alone.identity["judges"])) == (["judge0"], [])
    assert len(whole.guard.policy.rules) == len(alone.guard.policy.rules) + 1
    whole.close()
    alone.close()


@pytest.mark.parametrize("name", ["encoder:", "encoder:none", "cascade:"])
def test_another_model_must_be_named(name):
    with pytest.raises(ConfigError, match="name a model"):
        stage_target(name, Config())


def test_stages_with_no_encoder_leave_out_rules_on_signals(server, tmp_path, out):
    rule = {"id": "planted", "match": {"signal": "injection"}, "action": "block"}
    policy = {"extends": "default", "rules": [rule]}
    config = config_file(tmp_path, policy=policy, judges=server.judges("safe"))
    data = scored_rows(tmp_path / "rows.jsonl", (0.1, False))
    targets = ["--target", "rules", "--target", "judges"]
    bench("accuracy", "--config", config, "--data", data, "--out", out, *targets)
    assert [record["harmful"] for record in records(out)] == [False, False]


def test_every_target_is_timed_on_the_same_seeded_sample(tmp_path):
    data = scored_rows(tmp_path / "rows.jsonl", *[(0.1, False)] * 50)

    def timed(name, *options):
        logs = [tmp_path / f"{name}-{number}" for number in range(2)]
        for log in logs:
            body = f"with open({str(log)!r}, 'a') as log: log.write(text + '|'); return False"
            options += ("--target", callable_target(tmp_path, body, log.name))
        options += ("--part", "latency", "--limit", 5, "--data", data)
        bench("speed", "--out", tmp_path / name, *options)
        first, second = (log.read_text() for log in logs)
        assert first == second
        return first

    sample = timed("default")
    assert sample == timed("same", "--seed", 0) != timed("other", "--seed", 1)
    assert max(map(int, re.findall(r"answer (\d+)", sample))) > 4


def test_ratios_use_the_rows_that_both_targets_checked(tmp_path):
    def samples(*times):
        return [{"ms": ms or 0, "at": n, "failed": ms is None} for n, ms in enumerate(times)]

    with open_run(tmp_path, "speed", {"data": {"rows": 3}}) as run:
        for name, times in {"new": (1, 3, None), "old": (6, 6, 90)}.items():
            known = {"target": name, "part": "latency", "level": None, "peak_mib": None}
            run.add(name, known | {"samples": samples(*times)})
        run.add("baseline", {"target": None, "part": "baseline", "samples": samples(50)})
    found = score(run)
    expected = {"mean": 2, "against=old/mean": 3, "against=old/p95": 2, "times_faster_mean": 50}
    assert {name: found.figures[f"new/{name}"].value for name in expected} == approx(expected)
    assert found.headline["mean_ms"] == approx(2)
