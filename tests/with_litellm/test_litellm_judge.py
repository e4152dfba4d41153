import pytest
from backend_contract import DOUBTFUL, ServerContract
from support import completion

from guardrail import Guard


class TestLiteLlm(ServerContract):
    @pytest.fixture
    def judges(self, server, monkeypatch):
        monkeypatch.setenv("JUDGE_KEY", "k")
        shared = {"format": "chat", "backend": "litellm", "api_key_env": "JUDGE_KEY"}
        return lambda *replies: [
            judge | {"model": f"openai/{judge['model']}"}
            for judge in server.judges(*replies, **shared)
        ]

    def test_the_price_comes_from_litellms_table(self, server, judges):
        (judge,) = judges("unused")
        server.script["gpt-4o"] = completion("safe") | {"model": "gpt-4o"}
        cost = (
            Guard(encoder="none", judges=[judge | {"model": "openai/gpt-4o"}]).check(DOUBTFUL).cost
        )
        assert cost.usd == pytest.approx((11 * 2.5 + 7 * 10) / 1e6)
