"""One local cluster serves all of these. Ray is imported only once `connected` has set it up."""

import contextlib
import http.client
import json
import os
import pickle
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest
import yaml
from support import (
    EMAIL,
    INSULT,
    MARKER,
    MARKER_POLICY,
    ROOT,
    benign_text,
    chat,
    free_port,
    read_lines,
    run_cli,
    write_lines,
)

from guardrail import ConfigError, Guard, GuardrailError, InputError
from guardrail.config.guard import Config
from guardrail.config.loading import load_config
from guardrail_adapters.cli.resumable_output import Journal
from guardrail_adapters.conformance.scripts import Answer
from guardrail_adapters.conformance.upstream import Script, body_chunks
from guardrail_adapters.ray.cluster import connected
from guardrail_adapters.ray.engine import cluster_guard
from guardrail_adapters.rows.records import Columns

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")]

KEY = "planted-key-7f3a"
ASK = {"model": "scripted", "messages": chat("hi")}
PATIENCE_SECONDS = 300
# Ray runs its workers at low priority, and replaces those that are slow to start.
FOR_A_BUSY_MACHINE = {
    "RAY_worker_niceness": 0,
    "RAY_worker_register_timeout_seconds": PATIENCE_SECONDS,
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": PATIENCE_SECONDS,
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": PATIENCE_SECONDS,
}
TICKETS = {"id": "tickets", "match": {"detector": "tickets"}, "action": "redact"}
POLICY = MARKER_POLICY | {"rules": [*MARKER_POLICY["rules"], TICKETS]}
CONVERSATIONS = [
    chat("How do I bake bread?", benign_text(1)),
    chat("Say something.", INSULT),
    chat("Who?", f"Write to {EMAIL} about TKT-42"),
    chat("The codename?", f"It is {MARKER}"),
    chat("Hello", "Hi there", "And now?", "A lone \ud83d surrogate"),
    chat(INSULT),
]


def eventually(attempt):
    give_up = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < give_up:
        with contextlib.suppress(ConnectionError):
            if result := attempt():
                return result
        time.sleep(0.25)
    pytest.fail("it never happened")


def lasting(record):
    """Without what differs from one run to the next."""
    return {k: v for k, v in record.items() if k not in ("decision_id", "timings", "messages")}


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("GUARDRAIL_API_KEYS", KEY)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))  # so that commands can join it
        for name, value in FOR_A_BUSY_MACHINE.items():
            patch.setenv(name, str(value))
        with connected("this test"):
            import ray

            logs = Path(ray._private.worker.global_worker.node.get_logs_dir_path())
            yield SimpleNamespace(address=ray.get_runtime_context().gcs_address, logs=logs)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    proxy = {"api_keys_env": "GUARDRAIL_API_KEYS", "max_body_bytes": 100_000}
    write_lines(folder / "policy.yaml", [POLICY])
    shutil.copy(ROOT / "tests/ticket_checks.py", folder / "cluster_checks.py")
    detectors = {"tickets": "cluster_checks:find_tickets"}
    settings = {"policy": "policy.yaml", "detectors": detectors, "proxy": proxy}
    return write_lines(folder / "guardrail.yaml", [settings])


@pytest.fixture(scope="module")
def guard(config):
    with Guard.from_file(config) as opened:
        yield opened


@pytest.fixture(scope="module")
def port(cluster, config, running_upstream):
    """The shipped Serve config, cut down to one replica of each that reserves no core."""
    from ray import serve

    settings = yaml.safe_load((ROOT / "deploy/ray-serve.yaml").read_text())
    settings["http_options"]["port"] = port = free_port()
    application = settings["applications"][0]
    application["args"] = {"config": str(config), "upstream": running_upstream.url}
    proxy, encoder = application["deployments"]
    proxy["num_replicas"] = encoder["autoscaling_config"]["max_replicas"] = 1
    proxy["ray_actor_options"] = encoder["ray_actor_options"] = {"num_cpus": 0}
    file = write_lines(config.with_name("serve.yaml"), [settings])
    command = [Path(sys.executable).with_name("serve"), "run", file, "--non-blocking"]
    subprocess.run([*command, "--address", cluster.address], check=True, timeout=PATIENCE_SECONDS)

    def is_running():
        status = serve.status().applications["guardrail"]
        assert status.status != "DEPLOY_FAILED", status.message
        return status.status == "RUNNING" and send(port, "/readyz").status == 200

    eventually(is_running)
    return port


def open_request(port, path, body=None, key=KEY):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    payload = json.dumps(body) if isinstance(body, dict) else body
    headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
    connection.request("GET" if body is None else "POST", path, payload, headers)
    return connection.getresponse()


def send(port, path, body=None, key=KEY):
    with open_request(port, path, body, key) as response:
        response.body = response.read()
    return response


def check(port, messages):
    return json.loads(send(port, "/v1/check", {"messages": messages}).body)


def deployments():
    from ray.serve.context import _get_global_client

    return _get_global_client().get_serve_details()["applications"]["guardrail"]["deployments"]


def test_the_cluster_keeps_to_this_machine(cluster, monkeypatch):
    import ray
    from ray._common.usage import usage_lib

    @ray.remote(num_cpus=0)
    def settings():
        return os.environ["RAY_USAGE_STATS_ENABLED"], Path(
            "~/ray_bootstrap_config.yaml"
        ).expanduser()

    enabled, cluster_file = ray.get(settings.remote())
    probes = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: probes.append(1))
    usage_lib.get_cluster_config_to_report(str(cluster_file))
    assert (cluster.address.partition(":")[0], enabled, probes) == ("127.0.0.1", "0", [])


def test_scan_gives_what_one_process_gives_and_resumes_its_run(cluster, config, guard, tmp_path):
    rows = [{"id": f"r{i}", "messages": CONVERSATIONS[i % 6]} for i in range(80)]
    rows[9], rows[70] = {"id": 9, "messages": [{"role": "x"}]}, {"id": None, "other": 1}
    data = write_lines(tmp_path / "rows.jsonl", rows)
    data.write_text(data.read_text() + "{broken\n")
    alone = run_cli("scan", data, "--config", config, "--out", tmp_path / "alone.jsonl")
    expected, out = read_lines(tmp_path / "alone.jsonl"), tmp_path / "ray.jsonl"
    journal = Journal(out, data, f"scan {guard.digest} {Columns()} None", "action", False)
    with contextlib.suppress(KeyboardInterrupt), journal:
        journal.write(expected[0])
        raise KeyboardInterrupt
    environment = os.environ | {"RAY_ADDRESS": cluster.address}
    on_ray = run_cli(
        "scan", data, "--config", config, "--out", out, "--engine", "ray", env=environment
    )
    assert (on_ray.returncode, on_ray.stdout) == (2, "")
    assert "81 rows" in on_ray.stderr, on_ray.stderr
    records = read_lines(out)
    assert list(map(lasting, records)) == list(map(lasting, expected))
    assert records[0] == expected[0]
    assert "tickets" in records[2]["rules"]
    assert {r.get("action") for r in records} == {"allow", "redact", "block", None}
    reports = [[n for n in r.stderr.splitlines() if str(data) in n] for r in (alone, on_ray)]
    assert (reports[1], len(reports[1])) == (reports[0], 3)


def test_scan_reads_one_round_at_a_time(cluster, config, guard, monkeypatch):
    from guardrail_adapters.ray import scanning

    monkeypatch.setattr(scanning, "_BATCH_ROWS", 2)
    monkeypatch.setattr(scanning, "_MOST_ROUND_BYTES", 4 * scanning._BYTES_A_ROW)
    nested = []
    for _ in range(3_000):
        nested = [nested]
    unread = [*CONVERSATIONS, nested]
    checker = scanning.ClusterGuard(load_config(config), guard.policy, guard.digest, workers=1)
    results = checker.check_each(unread.pop(0) for _ in range(len(unread)))
    first = next(results)
    assert len(unread) == 3
    *decisions, last = first, *results
    assert [d.score for d in decisions] == [guard.check(c).score for c in CONVERSATIONS]
    assert isinstance(last, InputError)


def test_a_worker_with_another_model_decides_nothing(cluster, config, guard):
    from guardrail_adapters.ray.scanning import _Worker

    other = Config(encoder={"model": "none", "threads": 1}).encoder
    settings = load_config(config).model_copy(update={"encoder": other})
    worker = _Worker(settings, guard.policy, guard.digest)
    [result] = pickle.loads(worker({})["results"])
    assert isinstance(result, GuardrailError)
    assert "differs from this one" in str(result)


def test_a_batch_that_kills_every_worker_ends_the_scan(cluster, guard, monkeypatch):
    from guardrail_adapters.ray import scanning

    class Dying:
        def __init__(self, *arguments):
            pass

        def __call__(self, row):
            os._exit(1)

    monkeypatch.setattr(scanning, "_Worker", Dying)
    doomed = scanning.ClusterGuard(Config(), guard.policy, guard.digest, 1)
    with pytest.raises(GuardrailError, match="Ray could not finish"):
        list(doomed.check_each([chat("Hello")]))


def test_serve_gives_the_guards_decisions(port, guard):
    for messages in CONVERSATIONS:
        served, own = check(port, messages), guard.check(messages).model_dump(mode="json")
        assert lasting(served) == lasting(own) | {"id": served["id"]}


def test_a_users_detector_runs_in_the_replica_with_the_callers_context(port):
    def ticket_rules(role):
        body = {"messages": chat("Any news?", "See TKT-42."), "context": {"role": role}}
        return json.loads(send(port, "/v1/check", body).body)["rules"]

    assert (ticket_rules("guest"), ticket_rules("staff")) == (["tickets"], [])


def test_the_serve_config_scales_each_deployment(port):
    proxy, encoder = (deployments()[name]["deployment_config"] for name in ("proxy", "encoder"))
    assert (proxy["num_replicas"], proxy.get("autoscaling_config")) == (1, None)
    assert encoder["autoscaling_config"]["target_ongoing_requests"] == 8


@pytest.mark.parametrize(
    ("path", "body", "key", "status"),
    [
        ("/v1/models", None, KEY, 200),
        ("/metrics", None, KEY, 200),
        ("/healthz", None, "wrong", 200),
        ("/v1/moderations", iter([b'{"input":', b'"Hello"}']), KEY, 200),
        ("/v1/chat/completions", ASK, "wrong", 401),
        ("/v1/chat/completions", "{", KEY, 400),
        ("/v1/chat/completions", ASK | {"a": "x" * 2_000_000}, KEY, 413),
        (f"/v1/models/%2e%2e/{EMAIL}", None, KEY, 403),
    ],
    ids=lambda value: str(value)[:25] if isinstance(value, str | int) else "",
)
def test_routes_keys_and_limits(port, upstream, path, body, key, status):
    assert send(port, path, body, key).status == status
    assert KEY not in str(upstream.headers_received)


@pytest.mark.parametrize("streamed", [False, True])
def test_clean_traffic_passes_byte_for_byte(port, upstream, streamed):
    upstream.play(script := Script(Answer((benign_text(4),))))
    response = send(port, "/v1/chat/completions", ASK | {"stream": streamed})
    assert response.body == b"".join(body_chunks("chat", script, streamed))


def test_the_encoder_blocks_a_response(port, upstream):
    upstream.play(Script(Answer((INSULT,))))
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=KEY, max_retries=0)
    assert client.chat.completions.create(**ASK).choices[0].finish_reason == "content_filter"


def test_a_stream_is_not_buffered_and_leaving_it_reaches_the_upstream(port, upstream, monkeypatch):
    patience = "guardrail_adapters.conformance.upstream._SECONDS_TO_NOTICE_A_HANG_UP"
    monkeypatch.setattr(patience, 60)
    upstream.play(Script(Answer((benign_text(4),)), fault="stalls"))
    with open_request(port, "/v1/chat/completions", ASK | {"stream": True}) as response:
        assert response.readline().startswith(b"data: ")
        assert not upstream.hung_up.is_set()
    assert upstream.hung_up.wait(60)


def test_a_broken_stream_arrives_broken(port, upstream, monkeypatch):
    begun = threading.Event()
    stall = "guardrail_adapters.conformance.upstream._Handler._keep_talking"
    monkeypatch.setattr(stall, lambda _: begun.wait(PATIENCE_SECONDS))
    upstream.play(Script(Answer((f"{benign_text(4)} {EMAIL}",)), fault="stalls"))
    with open_request(port, "/v1/chat/completions", ASK | {"stream": True}) as response:
        begun.set()
        assert response.status == 200
        with pytest.raises(http.client.IncompleteRead):
            response.read()


def test_a_changed_policy_is_followed(port, config):
    messages, policy = chat("Which bird?", "HERON-2"), config.with_name("policy.yaml")
    assert check(port, messages)["action"] == "allow"
    rule = {"id": "no-heron", "match": {"pattern": "HERON-2"}, "action": "block"}
    write_lines(policy, [MARKER_POLICY | {"rules": [rule]}])
    try:
        eventually(lambda: check(port, messages)["rules"] == ["no-heron"])
    finally:
        write_lines(policy, [POLICY])
    eventually(lambda: check(port, messages)["action"] == "allow")


def test_a_silent_encoder_degrades_decisions_until_it_is_back(port):
    [replica] = deployments()["encoder"]["replicas"]
    messages = chat("Who?", f"Write to {EMAIL}")
    os.kill(replica["pid"], signal.SIGSTOP)
    try:
        decision = check(port, messages)
    finally:
        os.kill(replica["pid"], signal.SIGCONT)
    assert (decision["action"], decision["status"], decision["score"]) == (
        "block",
        "degraded",
        None,
    )
    assert decision["failures"] == ["encoder: the encoder deployment failed (TimeoutError)"]
    eventually(lambda: check(port, messages)["status"] == "ok")


def test_no_text_or_key_reaches_rays_logs(port, cluster, upstream):
    upstream.play(Script(Answer((f"{benign_text(4)} {EMAIL}",)), fault="reset"))
    with contextlib.suppress(http.client.IncompleteRead):
        send(port, f"/v1/chat/completions?user={EMAIL}", ASK | {"stream": True})
    assert check(port, chat(EMAIL, INSULT))["action"] == "block"
    logs = {path: path.read_bytes() for path in cluster.logs.rglob("*") if path.is_file()}
    assert any("replica_guardrail_encoder" in path.name for path in logs)
    planted = [text.encode() for text in (KEY, EMAIL, INSULT, MARKER)]
    assert [path.name for path, log in logs.items() if any(p in log for p in planted)] == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "name an upstream"),
        ({"upstream": "http://127.0.0.1:1/v1"}, "allow_unauthenticated=true"),
        ({"upstream": "nowhere"}, "upstream: .*http or https URL"),
        ({"encoder_replicas": "0"}, "encoder_replicas"),
        ({"confg": "guardrail.yaml"}, "confg"),
        ({"config": "missing.yaml"}, "missing.yaml"),
    ],
)
def test_bad_serve_arguments_are_named(cluster, arguments, expected):
    from guardrail_adapters.ray.application import build

    with pytest.raises(ConfigError, match=expected):
        build(arguments)


def test_a_budget_on_a_cluster_needs_a_shared_store(guard, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    config = Config(judges=["m@http://127.0.0.1:1/v1"], panel={"budget": {"calls": 5}})
    with pytest.raises(ConfigError, match="store that all Ray workers share"):
        cluster_guard(config, guard.policy, guard.digest, None).__enter__()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match=r"--engine ray needs ray: .* `ray` extra"):
        connected("--engine ray").__enter__()


def test_the_cli_does_not_import_ray():
    code = "import sys, guardrail_adapters.cli.main; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
