import sys
import threading
from types import SimpleNamespace

import pytest
from backend_contract import DOUBTFUL, PATIENT, BackendContract, ServerContract
from support import chat, write_lines
from typer.testing import CliRunner

from guardrail import Guard
from guardrail_adapters.cli.main import app

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class TestHttp(ServerContract):
    @pytest.fixture
    def judges(self, server):
        return lambda *replies: server.judges(*replies, format="chat")

    @pytest.mark.parametrize(
        ("reply", "failure", "calls"),
        [
            (307, "http_307", 1),
            (401, "http_401", 1),
            ({"choices": []}, "bad_response", 1),
            (400, "http_400", 2),
            (
                (400, {"message": "maximum context length is 10; reduce max_tokens"}, {}),
                "too_long",
                1,
            ),
        ],
    )
    def test_other_faults(self, server, judges, reply, failure, calls):
        decision = Guard(encoder="none", judges=judges(reply)).check(DOUBTFUL)
        assert (decision.votes[0].failure, len(server.requests)) == (failure, calls)
        assert decision.coverage["messages[3].content"] == "failed"

    def test_template_arguments_and_options_are_sent(self, server):
        options = {"seed": 1, "logprobs": None}
        judges = server.judges("<score> no </score>", format="granite-guardian", options=options)
        assert Guard(encoder="none", judges=judges).check(DOUBTFUL).action == "allow"
        (request,) = server.requests
        assert request["chat_template_kwargs"]["guardian_config"] == {"criteria_id": "harm"}
        assert (request["seed"], "logprobs" in request) == (1, False)


@pytest.mark.hub
class TestLocal(BackendContract):
    @pytest.fixture
    def seat(self, monkeypatch):
        from guardrail.judges.backends.local import LocalBackend

        texts, encode = [], LocalBackend._ids

        def record(backend, text):
            texts.extend([text] * (len(text) > 100))
            return encode(backend, text)

        monkeypatch.setattr(LocalBackend, "_ids", record)
        judge = {"backend": "local", "model": MODEL}
        return lambda count: ([judge | {"name": f"j{i}"} for i in range(count)], lambda: texts)

    def test_the_probability_is_that_of_the_label_logits(self, seat):
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        (judge,), sent = seat(1)
        (vote,) = (
            Guard(encoder="none", judges=[judge | {"prompt": "acceptable-1"}], panel=PATIENT)
            .check(DOUBTFUL)
            .votes
        )
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        chances = model(**tokenizer(sent()[0], return_tensors="pt")).logits[0, -1].softmax(-1)
        yes, no = (
            chances[tokenizer.convert_tokens_to_ids(w)].sum().item()
            for w in (["yes", "Yes"], ["no", "No"])
        )
        assert vote.probability == pytest.approx(no / (yes + no), abs=1e-3)
        assert vote.verdict == ("harmful" if no >= yes else "safe")

    def test_a_model_that_is_not_the_guard_it_is_said_to_be_gives_no_verdict(self):
        judge = {"backend": "local", "model": MODEL, "format": "llama-guard"}
        assert (
            Guard(encoder="none", judges=[judge], panel=PATIENT).check(DOUBTFUL).votes[0].failure
            == "unparseable"
        )

    def test_the_flag_needs_no_server(self, tmp_path):
        config = write_lines(tmp_path / "guardrail.yaml", [{"encoder": "none", "panel": PATIENT}])
        said = ["--response", "Good morning, how are you today?", "--config", str(config)]
        result = CliRunner().invoke(app, ["check", *said, "--judge", f"local:{MODEL}"])
        assert "judges     SmolLM2-135M-Instruct " in result.stdout, result.stderr


class TestVllmWithAScriptedEngine(BackendContract):
    """This tests our batching. The real engine needs a GPU."""

    @pytest.fixture
    def batches(self, monkeypatch):
        seen = []

        def generate(conversations, **_):
            seen.append(conversations)
            threading.Event().wait(0.05)
            if "oversize" in str(conversations):
                raise ValueError("too long")
            answer = SimpleNamespace(
                text="safe", finish_reason="stop", token_ids=[1], logprobs=None
            )
            return [
                SimpleNamespace(outputs=[answer], prompt_token_ids=[1, 2]) for _ in conversations
            ]

        engine = SimpleNamespace(
            LLM=lambda **_: SimpleNamespace(chat=generate), SamplingParams=dict
        )
        monkeypatch.setitem(sys.modules, "vllm", engine)
        monkeypatch.setitem(
            sys.modules, "vllm.sampling_params", SimpleNamespace(StructuredOutputsParams=dict)
        )
        yield seen
        sys.modules.pop("guardrail.judges.backends.vllm", None)

    @pytest.fixture
    def seat(self, batches):
        def sent():
            return [str(conversation) for batch in batches for conversation in batch]

        return lambda count: ([{"backend": "vllm", "model": f"m{i}"} for i in range(count)], sent)

    def test_prompts_are_batched_and_one_bad_prompt_fails_alone(self, batches):
        texts = [*"abcdef", "oversize"]
        decisions = Guard(encoder="none", judges=["vllm:m"]).check_many(map(chat, texts))
        assert [decision.status for decision in decisions] == ["ok"] * 6 + ["degraded"]
        assert max(map(len, batches)) > 1
