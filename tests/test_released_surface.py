"""What release 0.1.0 offered is still there. Anything may be added, if no user has to give it.

released/surface.yaml is what `describe` gave for that release. Never take a line out of it.
"""

import pytest
import yaml
from proxying import ASK, exchange
from public_surface import describe
from support import ROOT

from guardrail.config.guard import Config
from guardrail.training.recipe import Recipe
from guardrail_adapters.conformance.upstream import Script
from guardrail_adapters.proxy.child import child_proxy
from guardrail_policies.files.cases import CaseFile
from guardrail_policies.schema import PolicyFile

SURFACE = yaml.safe_load((ROOT / "tests/released/surface.yaml").read_text())
ROUTES = yaml.safe_load((ROOT / "tests/released/routes.yaml").read_text())
FILES = {"config": Config, "policy": PolicyFile, "policy tests": CaseFile, "recipe": Recipe}
FROM_THE_UPSTREAM = 418


def breaks(released, today):
    found = []
    for place, facts in released.items():
        if place not in today:
            found.append(f"{place} is gone")
            continue
        found += [f"{place} has lost `{fact}`" for fact in facts if fact not in today[place]]
        added = [fact for fact in today[place] if fact not in facts]
        found += [f"{place} has gained `{fact}`" for fact in added if fact.endswith(" required")]
    return found


def test_every_released_name_parameter_flag_and_key_is_still_there():
    assert breaks(SURFACE, describe(ROOT / "pyproject.toml", FILES)) == []


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        ({"f()": ["1 a=0", "*b=1"], "g()": ["1 c required"]}, []),
        ({"g()": ["1 a=0"]}, ["f() is gone"]),
        ({"f()": ["1 renamed=0"]}, ["f() has lost `1 a=0`"]),
        ({"f()": ["1 a=0", "*b required"]}, ["f() has gained `*b required`"]),
    ],
)
def test_only_an_optional_addition_passes(today, expected):
    assert breaks({"f()": ["1 a=0"]}, today) == expected


@pytest.fixture(scope="module")
def proxy(running_upstream):
    settings = {"upstreams": [{"url": running_upstream.url}], "console": True}
    with child_proxy({"encoder": "none", "proxy": settings}, {"rules": []}) as running:
        yield running


def status_of(proxy, route):
    method, path = route.split()
    if "/chat/" in path or "/messages" in path or path.endswith("/check"):
        body = ASK
    else:
        body = {"model": "scripted", "prompt" if path.endswith("/completions") else "input": "hi"}
    sent = body if method == "POST" else None
    return exchange(proxy, method, path, sent, {"content-type": "application/json"}).status


def test_the_proxy_still_answers_its_own_routes(proxy, upstream):
    statuses = {route: status_of(proxy, route) for route in ROUTES["answered"]}
    assert (statuses, upstream.received) == (dict.fromkeys(statuses, 200), [])


def test_the_proxy_still_forwards_its_routes(proxy, upstream, monkeypatch):
    handler = upstream.RequestHandlerClass
    monkeypatch.setattr(handler, "do_DELETE", handler.do_GET, raising=False)
    upstream.play(Script(status=FROM_THE_UPSTREAM))
    statuses = {route: status_of(proxy, route) for route in ROUTES["forwarded"]}
    assert statuses == dict.fromkeys(statuses, FROM_THE_UPSTREAM)
    assert status_of(proxy, "POST /v1/never-released") == 403
