"""Cutting text: nothing is lost, sizes are bounded, and a stream is cut as its whole is."""

from hypothesis import given
from hypothesis import strategies as st

from guardrail.encoder.passages import MOST_SENTENCES, PASSAGE_BYTES, cut_passages

fragments = st.sampled_from(
    ["Some words here. ", "and more ", "\n", " " * 90, "x" * 170, "\u6591\u9a6c" * 40, "\u3002",
     "Really?\u201d ", "1. ", "\U0001f600" * 30, "\ud800", "\u00a0"]
)  # fmt: skip
texts = st.lists(fragments, max_size=60).map("".join)


@given(texts)
def test_every_visible_character_is_in_a_passage_of_bounded_size(text):
    covered = set()
    for passage in cut_passages(text):
        assert len("".join(passage.sentences).encode()) <= PASSAGE_BYTES
        assert len(passage.sentences) <= MOST_SENTENCES
        for sentence, (start, end) in zip(passage.sentences, passage.places, strict=True):
            assert sentence == text[start:end].replace("\ud800", "\ufffd")
            covered.update(range(start, end))
    assert covered >= {at for at, character in enumerate(text) if not character.isspace()}


@given(texts)
def test_cutting_from_any_passage_on_gives_the_same_passages(text):
    passages = list(cut_passages(text))
    for index, passage in enumerate(passages):
        rest = cut_passages(text[passage.start :])
        assert [each.sentences for each in rest] == [each.sentences for each in passages[index:]]


@given(st.integers(0, 300))
def test_a_phrase_in_an_endless_sentence_is_never_only_read_in_halves(words_before):
    phrase = "one whole phrase that must stay together"
    text = "word " * words_before + phrase + " word" * 200
    assert any(phrase in sentence for p in cut_passages(text) for sentence in p.sentences)


def test_sentences_end_in_any_script_but_not_after_a_number():
    text = "1. Mix it well. Use 2.5 cups!\n\u4eca\u5929\u5929\u6c14\u5f88\u597d\u3002\u597d"
    (passage,) = cut_passages(text)
    assert passage.sentences == ("1. Mix it well.", "Use 2.5 cups!", text[-8:-1], "\u597d")
