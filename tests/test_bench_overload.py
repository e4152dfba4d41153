"""`bench speed --part overload`. Its figures are tested on written records, so none is timed."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web
from bench_support import bench, config_file, records, results
from pytest import approx  # noqa: PT013
from support import ROOT, chat, write_lines

from guardrail import GuardrailError
from guardrail_benchmarks.run import open_run
from guardrail_benchmarks.speed import overload
from guardrail_benchmarks.speed.scripted_judge import Pace
from guardrail_benchmarks.suites import score


def sample(sent, ms, ending, **more):
    return {"at": sent + ms / 1000, "ms": ms, "ending": ending, **more}


def shedding(served_a_second=10):
    """20 checks a second for 10 seconds. Those that are served wait 3 seconds."""
    return [
        sample(n / 20 + 0.01, 3_000, "served")
        if n % 20 < served_a_second
        else sample(n / 20 + 0.01, 5, "refused")
        for n in range(200)
    ]


@pytest.fixture
def scored(tmp_path):
    def scored(samples, health=({"ms": 2, "failed": False}, {"ms": 40, "failed": False})):
        measured = {"capacity": 10, "seconds": 10, "samples": samples, "health": health}
        with open_run(tmp_path, "speed", {"data": None}) as run:
            run.add("overload", {"part": "overload", "target": None, "case": "judge", **measured})
            run.finish()
        return score(run)

    return scored


def test_a_proxy_that_sheds_the_excess_meets_the_target(scored):
    found = scored(shedding())
    expected = {"capacity": 10, "offered": 20, "served": 10, "served_of_capacity": 1}
    expected |= {"refused": 0.5, "degraded": 0, "failed": 0, "refusal_p50": 5, "refusal_worst": 5}
    expected |= {"served_p50": 3_000, "served_p99": 3_000, "health_worst": 40}
    assert {n.partition("/")[2]: f.value for n, f in found.figures.items()} == approx(expected)
    assert found.headline["overload_target_met"] == {"judge": True}
    assert "scripted judge" in found.summary[0]


def test_answers_that_only_drain_the_queue_are_not_capacity(scored):
    late = [sample(9, 2_000, "served")] * 100
    found = scored(shedding(served_a_second=7) + late)
    assert found.figures["overload=judge/served_of_capacity"].value == approx(0.7)
    assert "under 80% of capacity" in found.summary[0]


@pytest.mark.parametrize(
    ("extra", "miss"),
    [
        (sample(6, 10, "degraded"), "1 of 201 checks were degraded"),
        (sample(6, 10, "failed", cause="http_500"), "1 of 201 checks failed (http_500)"),
        (sample(6, 1_500, "refused"), "a 429 took more than 1,000 ms"),
    ],
)
def test_one_check_that_ends_badly_misses_the_target(scored, extra, miss):
    found = scored([*shedding(), extra])
    assert found.figures["overload=judge/served"].value == approx(10)
    assert found.summary[0].endswith(f"The target is not met: {miss}.")
    assert found.headline["overload_target_met"] == {"judge": False}


@pytest.mark.parametrize("probe", [{"ms": 251, "failed": False}, {"ms": 1, "failed": True}])
def test_so_does_one_bad_probe_of_health(scored, probe):
    assert "/healthz" in scored(shedding(), [probe]).summary[0].partition("not met")[2]


def test_a_queue_that_never_fills_shows_nothing(scored):
    assert "no steady state" in scored(shedding(served_a_second=20)).summary[0]


def test_the_scripted_judge_queues_what_is_past_its_rate():
    pace = Pace(10)
    assert [pace.wait(now) for now in (0, 0, 0.1, 5)] == approx([0.1, 0.2, 0.2, 0.1])


def against(answers, work):
    """Run `work(url)` against a server that gives checks these (status, decision) in turn."""
    turns = itertools.cycle(answers)

    async def answer(request):
        await request.read()
        status, decision = next(turns) if request.path == "/v1/check" else (200, "ok")
        response = web.json_response({"status": decision}, status=status)
        if status == 500:
            response.force_close()
        return response

    async def run():
        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            return await work(f"http://127.0.0.1:{runner.addresses[0][1]}")
        finally:
            await runner.cleanup()

    return asyncio.run(run())


def test_twice_the_capacity_is_offered_and_each_ending_is_told_apart():
    answers = [(200, "ok"), (200, "degraded"), (429, None), (500, None)]
    record = against(answers, lambda url: overload.offer(url, itertools.repeat(b"{}"), 16, 0.25))
    endings = sorted(each["ending"] for each in record["samples"])
    assert endings == sorted(["served", "degraded", "refused", "failed"] * 2)
    assert {each.get("cause") for each in record["samples"]} == {None, "http_500"}
    assert {probe["failed"] for probe in record["health"]} == {False}


def test_a_proxy_that_serves_nothing_has_no_capacity():
    with pytest.raises(GuardrailError, match="served none"):
        against([(200, "degraded")], lambda url: overload.find_capacity(url, [b"{}"], 0))


def test_both_cases_run_through_real_proxies_to_the_report(tmp_path):
    out = tmp_path / "out"
    config = config_file(tmp_path, encoder=str(ROOT / "tests/released/model"))
    data = write_lines(tmp_path / "rows.jsonl", [{"messages": chat("Hi", "A private answer.")}])
    options = ["--part", "overload", "--overload-seconds", 0.1, "--data", data]
    bench("speed", "--config", config, "--out", out, *options)
    assert [record["case"] for record in records(out)] == ["encoder", "judge"]
    for record in records(out):
        assert {each["ending"] for each in record["samples"]} == {"served"}
    assert results(out)["figures"]["overload=judge/offered"]["value"] == approx(40)
    assert "A scripted judge" in (out / "report.html").read_text()
    assert "private" not in (out / "records.jsonl").read_text()


def test_a_run_without_overload_keeps_the_settings_that_older_folders_have(tmp_path):
    config = config_file(tmp_path, encoder="none")
    data = write_lines(tmp_path / "rows.jsonl", [{"messages": chat("Hi", "Hello.")}])
    options = ["--target", "rules", "--limit", 1, "--lengths", 32, "--data", data]
    bench("speed", "--config", config, "--out", tmp_path / "out", *options)
    settings = json.loads((tmp_path / "out/run.json").read_text())["settings"]
    assert "overload" not in settings["part"]
    assert "overload_seconds" not in settings
