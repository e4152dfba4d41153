import pytest
from hypothesis import HealthCheck, settings
from support import ScriptedServer

from guardrail import Guard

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
