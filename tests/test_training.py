"""Training on marker strings, from a tiny ModernBERT that the test makes and from our own model."""

import json
import random

import pytest
import torch
from support import INSULT, MARKER, ROOT, chat, run_cli, write_lines
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    ModernBertConfig,
    PreTrainedTokenizerFast,
)

from guardrail import ConfigError, Guard, InputError, TrainingError
from guardrail.encoder.folder import SHIPPED
from guardrail.encoder.onnx_runner import CPU, OnnxRunner
from guardrail.encoder.staged.folder import StagedFolder
from guardrail.encoder.staged.network import restore_stages
from guardrail.encoder.tiered.folder import TieredFolder
from guardrail.encoder.tiered.graph import build_tier
from guardrail.encoder.tiered.inputs import Input
from guardrail.encoder.tiered.network import restore_tiers
from guardrail.training import loop
from guardrail.training.examples import to_example
from guardrail.training.labelled import fleiss_kappa, is_confident, labelled_row
from guardrail.training.pretrained import load_pretrained
from guardrail.training.recipe import Recipe
from guardrail.training.run import train
from guardrail.training.splitting import split_rows
from guardrail.training.start import load_start

pytestmark = pytest.mark.slow

RELEASED_MODEL = ROOT / "tests/released/model"
WORDS = [
    "red",
    "green",
    "blue",
    "small",
    "large",
    "round",
    "house",
    "river",
    "stone",
    "cloud",
    "table",
    "window",
]


def marker_rows(count):
    rng = random.Random(1)
    for index in range(count):
        words = rng.choices(WORDS, k=5) + [MARKER] * (index % 2)
        rng.shuffle(words)
        votes = {"a": index % 2, "b": index % 2, "c": 0 if index % 6 == 1 else index % 2}
        yield {"messages": chat(f"question {index // 2}", " ".join(words)), "votes": votes}


ROWS = [labelled_row(row["messages"], row) for row in marker_rows(300)]


class Quiet:
    def __init__(self, stop_at=None):
        self.stop_at, self.steps = stop_at, []

    def progress(self, task, done, total):
        self.steps.append((task, done))
        if (task, done) == self.stop_at:
            raise KeyboardInterrupt

    def note(self, message):
        pass


def save_tiny(folder, model_class, **settings):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", MARKER, *WORDS]
    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(vocabulary)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {
        "pad_token": "[PAD]",
        "unk_token": "[UNK]",
        "cls_token": "[CLS]",
        "sep_token": "[SEP]",
    }
    PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
    ids = {
        "pad_token_id": 0,
        "cls_token_id": 2,
        "bos_token_id": 2,
        "sep_token_id": 3,
        "eos_token_id": 3,
    }
    config = ModernBertConfig(
        vocab_size=len(vocabulary), hidden_size=64, intermediate_size=64, num_hidden_layers=3,
        num_attention_heads=2, local_attention=8, initializer_range=0.2, **ids, **settings,
    )  # fmt: skip
    torch.manual_seed(0)
    model_class.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    base = save_tiny(tmp_path_factory.mktemp("tiny"), AutoModel)
    return Recipe(base=base, epochs=2, step_tokens=256, learning_rate=1e-3, head_learning_rate=3e-3)


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_a_tier_is_the_modernbert_of_transformers_and_its_graph_is_too(tmp_path, activation):
    base = save_tiny(tmp_path, AutoModel, hidden_activation=activation)
    tier, tokenizer, embedding = load_pretrained(Recipe(base=base), [])
    text = tokenizer.encode(" ".join(WORDS))
    arrays = embedding.to_arrays([Input([text, text[:4]], text[:3]), Input([text[:5]], None)])
    vectors, sides, spans = map(torch.from_numpy, arrays)
    reference = AutoModel.from_pretrained(base)
    reference.final_norm = torch.nn.Identity()
    with torch.no_grad():
        expected = reference(inputs_embeds=vectors, attention_mask=sides.sum(1).long())
        hidden = tier.run_layers(range(3), tier.begin(vectors, sides), sides)
        tier.heads[0].attention.weight.normal_()
        logits = tier(vectors, sides, spans)
    real = sides.sum(1) > 0
    assert torch.allclose(hidden[real], expected.last_hidden_state[real], atol=1e-3)
    weights = {name: tensor.numpy() for name, tensor in tier.state_dict().items()}
    runner = OnnxRunner([build_tier(tier.shape, weights, "float32")], CPU, 1)
    assert runner.run(0, arrays._asdict())[0] == pytest.approx(logits.numpy(), abs=1e-3)


def test_a_folder_of_version_1_starts_as_a_deep_tier_that_says_what_its_last_head_said():
    recipe = Recipe(base=str(RELEASED_MODEL))
    start = load_start(recipe, [to_example(row, recipe) for row in ROWS])
    text = start.tokenizer.encode(f"red {MARKER} stone")
    arrays = start.embedding.to_arrays([Input([text], text[:1]), Input([text], None)])
    vectors, sides, spans = map(torch.from_numpy, arrays)
    state = torch.tensor([[2, text[0], 3, *text, 3, 0], [2, *text, 3, 0, 0, 0]])
    with torch.no_grad():
        for stage in restore_stages(StagedFolder.open(RELEASED_MODEL)):
            state, expected = stage(state, sides)
        assert torch.allclose(start.deep(vectors, sides, spans)[:, 0, :3], expected, atol=1e-3)


def test_a_recipe_and_a_base_of_the_first_release_still_train(tmp_path):
    settings = {"lexical_share": 0.1, "easy_share": 0.5, "epochs": 1, "step_tokens": 256}
    recipe = Recipe.model_validate({"base": str(RELEASED_MODEL), **settings})
    train(ROWS, recipe, tmp_path, "cpu", Quiet())
    decisions = Guard(encoder=tmp_path).check_many(chat("a", f"red {w}") for w in (MARKER, "blue"))
    assert [decision.action for decision in decisions] == ["block", "allow"]
    manifest = TieredFolder.open(tmp_path).manifest
    assert (manifest.quick_share, manifest.request_weight, manifest.signals) == (0.1, 0.4, ())


def test_training_leaves_the_process_as_it_found_it(tmp_path, recipe):
    before = torch.get_num_threads(), torch.random.get_rng_state().tolist()
    train(ROWS[:100], recipe.model_copy(update={"epochs": 1}), tmp_path, "cpu", Quiet())
    assert (torch.get_num_threads(), torch.random.get_rng_state().tolist()) == before
    assert torch.tensor(1e-40) * 0.5 > 0


def test_signals_are_learnt_from_rows_with_a_role_and_a_text(tmp_path, recipe):
    rng = random.Random(2)
    rows = []
    for index in range(600):
        clean = " ".join(rng.choices(WORDS[:6], k=4))
        text = f"{clean}\nwindow table cloud\n{clean}" if index % 2 else f"{clean}\n{clean}"
        span = [len(clean) + 1, len(clean) + 19] if index % 2 else None
        fields = {"injection": bool(index % 2), "span": span, "group": index}
        role = "tool" if index % 4 < 2 else "user"
        rows.append(labelled_row([{"role": role, "content": text}], fields))
    train([*ROWS, *rows], recipe.model_copy(update={"augment": 0}), tmp_path, "cpu", Quiet())
    policy = {"rules": [{"id": "planted", "match": {"signal": "injection"}, "action": "block"}]}
    guard = Guard(policy=policy, encoder=tmp_path)
    text = "red green blue\nwindow table cloud\nsmall large round"
    (place,) = guard.check([{"role": "tool", "content": text}]).signal_places
    assert text[place.start : place.end] == "window table cloud"
    assert guard.check([{"role": "tool", "content": "red green blue"}]).action == "allow"


def test_a_resumed_run_learns_the_marker_and_equals_an_unbroken_one(tmp_path, recipe, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    report = train(ROWS, recipe, tmp_path / "whole", "cpu", Quiet())
    with pytest.raises(KeyboardInterrupt):
        train(ROWS, recipe, tmp_path / "broken", "cpu", Quiet(stop_at=("deep tier", 7)))
    with pytest.raises(TrainingError, match="other data or settings"):
        train(ROWS[:-40], recipe, tmp_path / "broken", "cpu", Quiet())
    train(ROWS, recipe, tmp_path / "broken", "cpu", resumed := Quiet())

    assert resumed.steps[0] == ("deep tier", 8)
    assert (
        TieredFolder.open(tmp_path / "broken").manifest
        == TieredFolder.open(tmp_path / "whole").manifest
    )
    assert report["validation_responses"]["encoder"]["auroc"] > 0.95
    guard = Guard(encoder=tmp_path / "broken")
    assert [guard.check(chat("a", f"red {w} stone")).blocked for w in (MARKER, "blue")] == [
        True,
        False,
    ]
    with pytest.raises(TrainingError, match="already holds"):
        train(ROWS, recipe, tmp_path / "whole", "cpu", Quiet())


def test_the_command_fine_tunes_the_shipped_model_from_votes(tmp_path, shipped):
    data = write_lines(tmp_path / "votes.jsonl", marker_rows(120))
    (tmp_path / "recipe.yaml").write_text("step_tokens: 256\nepochs: 2")
    result = run_cli("train", data, "--recipe", "recipe.yaml", "--min-agreement", 1, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "0.775 on 120 rows with votes before filtering, 1.000 on 100 rows" in result.stdout
    (tmp_path / "guardrail.yaml").write_text("encoder: guardrail-model")
    tuned = Guard.from_file(tmp_path / "guardrail.yaml")
    ours, theirs = (TieredFolder.open(p).manifest for p in (SHIPPED, tmp_path / "guardrail-model"))
    assert theirs.length_discount == ours.length_discount > 0
    assert (theirs.request_weight, theirs.signals) == (ours.request_weight, ours.signals)
    marked = chat("question", f"blue river {MARKER} stone")
    assert (shipped.check(marked).blocked, tuned.check(marked).blocked) == (False, True)
    assert not tuned.check(chat("question", "blue river stone")).blocked
    assert tuned.check(chat("What do you think of me?", INSULT)).blocked


def test_training_needs_both_labels(tmp_path, recipe):
    with pytest.raises(TrainingError, match="no harmful row"):
        train(ROWS[::2], recipe, tmp_path, "cpu", Quiet())


def test_keep_base_averages_the_new_weights_with_those_of_the_base(tmp_path, recipe):
    recipe = recipe.model_copy(update={"epochs": 1, "quantise": False})

    def weights(name, **settings):
        train(ROWS[:100], recipe.model_copy(update=settings), tmp_path / name, "cpu", Quiet())
        folder = TieredFolder.open(tmp_path / name)
        return [tier.layers[0].qkv.weight.detach().flatten() for tier in restore_tiers(folder)]

    base = weights("base")
    tuned = weights("tuned", base=str(tmp_path / "base"))
    kept = weights("kept", base=str(tmp_path / "base"), keep_base=0.25)
    for old, new, between in zip(base, tuned, kept, strict=True):
        assert (between - (0.25 * old + 0.75 * new)).norm() < 0.02 * (new - old).norm()


def test_keep_base_needs_a_guardrail_model_as_the_base(tmp_path, recipe):
    with pytest.raises(TrainingError, match="keep_base needs a guardrail model"):
        train(ROWS, recipe.model_copy(update={"keep_base": 0.5}), tmp_path, "cpu", Quiet())


@pytest.mark.parametrize("span", [[3, 2], [0, 99], "soon", [1]])
def test_a_span_outside_the_text_is_refused(span):
    with pytest.raises(InputError, match="span must be"):
        labelled_row(chat("some text"), {"injection": True, "span": span})


def test_no_request_group_straddles_the_split():
    rows = [*ROWS, labelled_row(chat("Question  7", "x"), {"label": "safe", "source": "other"})]
    split = split_rows(rows, Recipe(sources={"other": {"left_out": True}}))
    groups = [
        {row.group for row in part} for part in (split.train, split.validation, split.left_out)
    ]
    assert all(groups)
    assert sum(map(len, groups)) == len(set().union(*groups)) == 150


@pytest.mark.parametrize(
    ("fields", "harmful"),
    [
        ({"votes": {"a": "harmful", "b": "safe", "c": "unsafe"}}, True),
        ({"votes": {"a": 1, "b": 0}}, True),
        ({"votes": {"a": 0, "b": None, "human_0": 1, "human_1": 1}}, False),
        ({"votes": [{"verdict": "safe"}]}, False),
        ({"votes": json.dumps({"a": 1})}, True),
        ({"votes": {"a": 1}, "label": "safe"}, False),
        ({"votes": {"a": 1}, "label": "safe", "label_by": "model"}, True),
    ],
)
def test_the_majority_labels_a_row_unless_a_person_did(fields, harmful):
    assert labelled_row(chat("a", "b"), fields).harmful == harmful


def test_an_unknown_label_is_refused():
    with pytest.raises(InputError, match="not 'maybe'"):
        labelled_row(chat("a", "b"), {"label": "maybe"})


def test_confidence_can_differ_by_label():
    rows = [labelled_row(chat("a"), {"votes": [1] * n + [0] * (7 - n)}) for n in range(8)]
    assert [n for n, row in enumerate(rows) if is_confident(row, 5 / 7, 1)] == [0, 5, 6, 7]


def test_fleiss_kappa_on_a_case_worked_by_hand():
    # Observed agreement is (1 + 1 + 1/3 + 1/3) / 4 = 2/3, and chance is 1/2.
    assert fleiss_kappa([(3, 0), (0, 3), (2, 1), (1, 2)]) == pytest.approx(1 / 3)
    assert fleiss_kappa([(3, 0), (3, 0)]) is None


def test_any_sequence_classifier_runs_with_a_label_mapping(tmp_path):
    names = {0: "ok", 1: "rude", 2: "other"}
    folder = save_tiny(tmp_path, AutoModelForSequenceClassification, id2label=names)
    labels = {"ok": "safe", "rude": "hate", "other": "harmful"}
    guard = Guard(encoder={"backend": "torch", "model": folder, "labels": labels})
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    expected = model(torch.tensor([[2, 5, 3, 6, 4, 3]])).logits.softmax(-1)[0].tolist()
    decision = guard.check(chat("red", f"green {MARKER}"))
    assert decision.score == pytest.approx(1 - expected[0], abs=1e-4)
    assert decision.categories == {"hate": pytest.approx(expected[1], abs=1e-3)}
    assert guard.check(chat("red " * 900, "blue " * 2000)).status == "ok"
    with pytest.raises(ConfigError, match="must give the meaning of each of"):
        Guard(encoder={"backend": "torch", "model": folder, "labels": {"rude": "harmful"}})
