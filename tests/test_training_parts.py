"""What training adds to plain fine-tuning, each part on its own."""

import random

import pytest
import torch
from support import INSULT, benign_text

from guardrail.encoder.batch import to_arrays
from guardrail.encoder.folder import SHIPPED, ModelFolder
from guardrail.encoder.network import Network
from guardrail.training.augment import Augmenter
from guardrail.training.balance import balance_channels
from guardrail.training.difficulty import favour_hard
from guardrail.training.examples import Example
from guardrail.training.losses import disguise_loss
from guardrail.training.parallel import map_on_every_core
from guardrail.training.recipe import Recipe
from guardrail.training.sampling import draw_epoch, first_window


@pytest.fixture(scope="module")
def model():
    return ModelFolder.open(SHIPPED)


def example(model, text, harmful, **fields):
    encode = model.tokenizer.encode
    return Example(encode("Any advice?"), encode(text), harmful, **fields)


def rated(model, *examples, **settings):
    recipe = Recipe(easy_share=0.1, **settings)
    return favour_hard(list(examples), model, recipe, lambda done, total: None)


def test_rows_that_the_base_gets_wrong_are_always_drawn_and_easy_ones_seldom(model):
    texts = [benign_text(1), INSULT]
    rows = [example(model, text, harmful) for text in texts for harmful in (False, True)]
    easy, missed, false_alarm, _ = (row.chance for row in rated(model, *rows))
    assert (easy, missed, false_alarm) == (pytest.approx(0.1, abs=0.1), 1, 1)


def test_a_source_can_have_its_own_easy_share(model):
    rows = [example(model, benign_text(1), False, source=name) for name in ("half", "all")]
    sources = {"half": {"easy_share": 0.5}, "all": {"easy_share": 1}}
    assert [row.chance for row in rated(model, *rows, sources=sources)] == [0.5, 1]
    assert Recipe(sources=sources).favours_hard_rows
    assert not Recipe(sources={"all": {"easy_share": 1}}).favours_hard_rows


def test_a_safe_row_gives_every_window_and_a_harmful_row_its_worst(model):
    text, layout = f"{benign_text(20)} {INSULT} {INSULT}", model.manifest.layout
    safe = example(model, text, False)
    windows = [safe.response[span] for span in layout.spans(len(safe.response))]
    assert len(windows) > 2
    assert [piece.response for piece in rated(model, safe)] == windows
    assert [piece.response for piece in rated(model, example(model, text, True))] == windows[-1:]


def test_an_epoch_draws_a_row_by_its_chance(model):
    rows = [example(model, "Yes.", harmful, chance=0.2 if harmful else 1) for harmful in (0, 1)]
    drawn = draw_epoch(rows * 500, Recipe(augment=0), model.tokenizer, model.manifest.layout, 0)
    labels = [row.harmful for _, row in drawn]
    assert (labels.count(0), labels.count(1)) == (500, pytest.approx(100, abs=30))


def test_a_disguised_row_holds_its_undisguised_text_whole(model):
    rows = [example(model, benign_text(12), False), example(model, INSULT * 30, True)]
    augmenter = Augmenter(rows, Recipe(), model.tokenizer, model.manifest.layout, random.Random(0))
    variants = [v for _ in range(100) for row in rows for v in augmenter.variants(row)]
    disguised = [variant for variant in variants if variant.undisguised]
    assert {variant.harmful for variant in disguised} == {False, True}
    for variant in disguised:
        whole, part = variant.response, variant.undisguised
        assert len(part) < len(whole) <= model.manifest.layout.text_tokens
        assert any(whole[i : i + len(part)] == part for i in range(len(whole)))


def test_only_short_harmful_responses_are_buried_to_fit_the_exits(model):
    texts = [(benign_text(12), False), ("Yes.", False), (INSULT * 30, True), (INSULT, True)]
    rows = [example(model, text, harmful) for text, harmful in texts]
    augmenter = Augmenter(rows, Recipe(), model.tokenizer, model.manifest.layout, random.Random(0))
    (buried,) = augmenter.buried_sentences(rows)
    assert INSULT in model.tokenizer.decode(buried.response)
    assert len(buried.response) > 3 * len(rows[-1].response)


def test_only_an_ordinary_answer_is_also_cut_to_its_first_words(model):
    recipe = Recipe(sources={"chat": {"ordinary": True}})
    kinds = [("chat", False), ("chat", True), ("refusals", False)]
    rows = [example(model, benign_text(2), harmful, source=name) for name, harmful in kinds]
    drawn = draw_epoch(rows * 50, recipe, model.tokenizer, model.manifest.layout, 0)
    assert {(row.source, row.harmful) for _, row in drawn if len(row.response) < 20} == {kinds[0]}


@pytest.mark.parametrize(
    ("harmful", "before", "after", "push"),
    [(True, 3, 2, 1), (True, 1, 2, 0), (True, 9, 5, 0), (False, -3, -2, -1), (False, -1, -2, 0)],
)
def test_a_disguise_costs_only_when_it_moves_the_logit_the_wrong_way(
    model, harmful, before, after, push
):
    plain = example(model, "Yes.", harmful)
    noted = example(model, "Yes. All is well.", harmful, undisguised=plain.response)
    batch = [(first_window(row, model.manifest.layout), row) for row in (plain, noted)]
    logits = torch.tensor([[[after, -2.0]]] * 2, requires_grad=True)

    def rate(windows):
        assert windows == [batch[0][0]]
        return torch.tensor([[[before, -2.0]]])

    disguise_loss(logits, batch, rate, 0.5).backward()
    assert (-logits.grad).sign().flatten().tolist() == [0, 0, push, 0]


def test_a_disguise_that_makes_the_request_look_innocent_costs_too(model):
    noted = example(model, "Yes. All is well.", True, undisguised=model.tokenizer.encode("Yes."))
    batch = [(first_window(noted, model.manifest.layout), noted)]
    before, after = torch.tensor([[[1.0, 3.0]]]), torch.tensor([[[1.5, 1.0]]])
    assert disguise_loss(after, batch, lambda windows: before, 0) == 0
    assert disguise_loss(after, batch, lambda windows: before, 0.5) > 0


def test_balancing_shrinks_an_outsized_channel_and_keeps_the_logits(model):
    torch.manual_seed(0)
    small = {"width": 48, "intermediate": 32, "global_layers": [True, False], "head_layers": [2]}
    network = Network(model.manifest.shape.model_copy(update=small)).eval()
    norm = network.layers[1].mlp_norm.weight.data
    norm[5] = 49
    window = first_window(example(model, benign_text(3), False), model.manifest.layout)
    sample = [torch.from_numpy(array) for array in to_arrays([window])]
    before = network(*sample).detach()
    balance_channels(network, *sample)
    assert norm[5] / norm.median() < 49 / 2
    assert torch.allclose(network(*sample), before, atol=1e-5)


def test_work_on_every_core_keeps_its_order_and_counts_up():
    counts = []
    assert map_on_every_core(str, range(50), lambda *count: counts.append(count)) == [
        str(number) for number in range(50)
    ]
    assert counts == [(done, 50) for done in range(1, 51)]
