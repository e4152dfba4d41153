import pytest
from hypothesis import HealthCheck, settings
from support import ScriptedServer

from guardrail import Guard
from guardrail_adapters.conformance.upstream import Script, ScriptedUpstream

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shipped():
    with Guard() as guard:
        yield guard


@pytest.fixture
def server():
    with ScriptedServer() as running:
        yield running


@pytest.fixture(scope="session")
def running_upstream():
    with ScriptedUpstream() as running:
        yield running


@pytest.fixture
def upstream(running_upstream):
    running_upstream.play(Script())
    return running_upstream
