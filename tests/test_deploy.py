"""No Docker engine is needed: the files must agree, and their own commands must work."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
import urllib.request
from urllib.parse import urlsplit

import pytest
import yaml
from support import GUARDRAIL, ROOT, chat, free_port, read_lines

from guardrail.config.loading import load_config
from guardrail_adapters.proxy.child import READY
from guardrail_policies import load_policy

DEPLOY = ROOT / "deploy"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def instruction(name):
    return re.findall(rf"^ *{name} (.*)", DOCKERFILE, re.M)[-1]


def test_the_build_context_holds_what_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = [*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], "deploy/image"]
    needed += [project["project"]["readme"], *project["project"]["license-files"]]
    admitted = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    assert [n for n in needed if not any(f"{n}/".startswith(f"{a}/") for a in admitted)] == []


def test_the_image_installs_no_torch_and_is_not_root():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extra = project["optional-dependencies"][instruction("ARG").removeprefix("EXTRAS=")]
    assert not re.search("torch|transformers|vllm", str(project["dependencies"] + extra))
    assert int(instruction("USER").partition(":")[0]) > 0


def test_the_compose_config_fits_its_services():
    config = load_config(DEPLOY / "config/guardrail.yaml")
    [judge], [upstream], proxy = config.judges, config.proxy.upstreams, SERVICES["proxy"]
    url = urlsplit(judge.base_url)
    served = SERVICES[url.hostname]
    assert served["command"][:3] == [judge.model, "--port", str(url.port)]
    assert served["environment"]["VLLM_API_KEY"] == proxy["environment"][judge.api_key_env]
    redis = SERVICES[urlsplit(config.store.url).hostname]
    assert redis["environment"]["REDISCLI_AUTH"] == proxy["environment"][config.store.password_env]
    assert {config.proxy.api_keys_env, upstream.api_key_env} <= set(proxy["environment"])
    assert f"audit:{config.audit.path.rpartition('/')[0]}" in proxy["volumes"]
    assert int(proxy["stop_grace_period"].removesuffix("s")) > config.proxy.drain_seconds
    assert load_policy(config.policy).rules


def test_keys_have_no_defaults_and_only_the_proxy_is_published():
    example = re.findall(r"^(\w+)=$", (DEPLOY / ".env.example").read_text(), re.M)
    for name, value in SERVICES["proxy"]["environment"].items():
        assert value.startswith(f"${{{name}:?")
        assert name in example
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["proxy"]


@pytest.mark.skipif(sys.platform == "win32", reason="the image is Linux")
def test_the_images_command_serves_audits_and_passes_its_health_check(upstream, tmp_path):
    port, log = str(free_port()), tmp_path / "log"

    def here(text):
        for folder in ("/etc/guardrail", instruction("VOLUME")):
            text = text.replace(folder, str(tmp_path))
        return text.replace("0.0.0.0", "127.0.0.1").replace(instruction("EXPOSE"), port)

    def arguments(name):
        return [here(argument) for argument in json.loads(instruction(name))[1:]]

    def health():
        return subprocess.run([sys.executable, *arguments("CMD")], capture_output=True).returncode

    (tmp_path / "guardrail.yaml").write_text(here((DEPLOY / "image/guardrail.yaml").read_text()))
    command = [GUARDRAIL, *arguments("ENTRYPOINT"), "--upstream", upstream.url]
    environment = os.environ | {"GUARDRAIL_API_KEYS": "ours"}
    with log.open("wb") as out, subprocess.Popen(command, env=environment, stderr=out) as proxy:
        try:
            while READY not in log.read_text():
                assert proxy.poll() is None, log.read_text()
                time.sleep(0.1)
            assert health() == 0
            body = json.dumps({"model": "scripted", "messages": chat("hi")}).encode()
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/v1/chat/completions", body, {"x-api-key": "ours"}
            )
            with urllib.request.urlopen(request, timeout=120) as response:
                assert response.headers["x-guardrail-action"] == "allow"
            proxy.send_signal(signal.SIGTERM)
            assert proxy.wait(120) == 0
        finally:
            proxy.kill()
    assert health() == 1
    assert response.headers["x-guardrail-id"] in str(read_lines(tmp_path / "audit.jsonl"))
