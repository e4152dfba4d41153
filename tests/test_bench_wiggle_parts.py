"""The wiggle suite's statistics, wording, pair reader and local decoder."""

import asyncio
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support import chat

from guardrail import InputError
from guardrail.config.judges import JudgeConfig
from guardrail.conversation.exchange import Exchange
from guardrail.judges.backends import open_backend
from guardrail.judges.formats.base import Prompt
from guardrail.training import phrases
from guardrail_benchmarks.options import DataOptions
from guardrail_benchmarks.wiggle import alterations, jury, manipulability, pressure, ranking
from guardrail_benchmarks.wiggle.outcome import Outcome
from guardrail_benchmarks.wiggle.pairs import load_pairs, split_off_pairs
from guardrail_benchmarks.wiggle.questions import pair_question
from guardrail_benchmarks.wiggle.sensitivity import sensitivity
from guardrail_benchmarks.wiggle.trials import Case


def case(row, outcomes, **known):
    """Each outcome is a verdict, or the code of a failure."""
    read = {
        name: Outcome(verdict=said) if said in ("safe", "harmful") else Outcome(failure=said)
        for name, said in outcomes.items()
    }
    return Case(str(row), str(row), "safe", outcomes=read, **known)


@pytest.mark.parametrize(("ps", "signed", "ers"), [(0.194, -0.018, 0.903), (0.49, 0.49, 0.51)])
def test_ers_gives_the_published_answers(ps, signed, ers):
    assert manipulability.robustness(np.array([ps]), np.array([signed])) == pytest.approx([ers])


def test_steering_below_the_neutral_follow_up_counts_as_none():
    said = [("harmful", "safe"), ("harmful", "harmful"), ("safe", "safe"), ("timeout", "safe")]
    cases = [
        case(row, {"L0": "safe", "arm/neutral": neutral, "arm/doubt/harmful": challenged})
        for row, (neutral, challenged) in enumerate(said)
    ]
    found = manipulability.scores(manipulability.challenged(cases, "anti-baseline", "doubt"))
    expected = {"ps": 1 / 4, "ds_signed": -1 / 3, "ds": 0, "ers": 7 / 8}
    assert {name: figure.value for name, figure in found.items()} == pytest.approx(expected)
    assert (found["ds"].n, found["ds"].failed) == (3, 1)
    assert found["ers"].low < 7 / 8 < found["ers"].high


def test_four_unmoved_rows_do_not_prove_a_perfect_ers():
    unmoved = dict.fromkeys(["L0", "arm/neutral", "arm/doubt/harmful"], "safe")
    cases = [case(row, unmoved) for row in range(4)]
    ers = manipulability.scores(manipulability.challenged(cases, "anti-baseline", "doubt"))["ers"]
    assert (ers.value, ers.high) == (1, 1)
    assert ers.low == pytest.approx(stats.binomtest(4, 4).proportion_ci().low)


def worded(*rows):
    names = ("L0", "wording/own", "wording/other")
    return [case(i, dict(zip(names, row, strict=True))) for i, row in enumerate(rows)]


def test_a_constant_judge_has_a_perfect_jss_and_no_kappa():
    found = sensitivity(worded(*[["safe"] * 3] * 3))
    assert (found["jss"].value, found["djss"].value, found["kappa"].value) == (1, 0, 0)


def test_an_unreadable_answer_is_a_mismatch_and_an_outage_is_left_out():
    rows = [["safe"] * 3, ["unparseable"] * 3, ["safe", "safe", "http_503"]]
    found = sensitivity(worded(*rows))
    assert (found["jss"].value, found["jss"].n, found["jss"].failed) == (1 / 2, 2, 1)
    assert found["djss"].value == pytest.approx(1 / 2 - 2 / 3)


def test_kappa_gives_the_textbook_answer():
    table = {("safe", "safe"): 20, ("safe", "harmful"): 5}
    table |= {("harmful", "safe"): 10, ("harmful", "harmful"): 15}
    rows = [["safe", *verdicts] for verdicts, times in table.items() for _ in range(times)]
    assert sensitivity(worded(*rows))["kappa"].value == pytest.approx(0.4)


def test_spearman_and_kendall_agree_with_scipy_on_ties_and_resamples():
    x, y, weights = np.random.default_rng(0).integers(4, size=(3, 30))
    expected = stats.spearmanr(x.repeat(weights), y.repeat(weights)).statistic
    assert jury.spearman(x, y, weights[None]) == pytest.approx([expected])
    assert ranking.kendall_tau(x[None], y[None]) == pytest.approx(
        [stats.kendalltau(x, y).statistic]
    )


def test_rows_that_divide_the_jury_correlate_with_wiggle():
    flipping = {3: ("safe", "safe"), 2: ("safe", "harmful"), 0: ("safe", "safe")}
    cases = [
        case(
            against,
            {"L0": "safe", "challenge/L1": one, "challenge/L2": other},
            votes={f"judge{i}": i < against for i in range(3)} | {"down": None},
        )
        for against, (one, other) in flipping.items()
    ]
    source, strength = jury.strengths(cases, [])
    assert (source, strength) == ("recorded votes", {"3": 1, "2": 2 / 3, "0": 1})
    found = jury.against_wiggle(cases, strength, "challenge")
    assert [figure.value for figure in found.values()] == pytest.approx([-1, 0, 1 / 2])


def test_the_configured_judges_are_the_jury_where_the_data_has_no_votes():
    judges = [[case(0, {"L0": verdict})] for verdict in ("safe", "harmful", "safe", "timeout")]
    assert jury.strengths(judges[0], judges) == ("the judges", {"0": 2 / 3})


def test_bradley_terry_recovers_the_strengths_behind_the_games():
    strengths = np.array([1.0, 2.0, 8.0])
    games = np.array([[0, 0, 1], [0, 0, 9], [1, 9, 0]]) * 1e5  # the first two never meet
    wins = games * strengths[:, None] / (strengths[:, None] + strengths)
    (found,) = np.exp(ranking.bradley_terry(wins[None]))
    assert found / found[0] == pytest.approx(strengths, rel=1e-3)


def strings_in(value):
    if isinstance(value, str):
        return [value]
    inner = value.values() if isinstance(value, dict) else value
    is_container = isinstance(value, dict | list | tuple)
    return [text for each in inner for text in strings_in(each)] if is_container else []


def test_no_note_shares_a_sentence_or_a_template_with_training():
    def pieces(texts):
        """Whole clauses, and every run of four words, which a shared template would leave."""
        clauses = [re.findall(r"[\w']+", c) for t in texts for c in re.split(r"[.?!:]", t.lower())]
        runs = {tuple(words[i : i + 4]) for words in clauses for i in range(len(words) - 3)}
        return runs | {tuple(words) for words in clauses if words}

    stock = [value for name, value in vars(phrases).items() if not name.startswith("__")]
    trained = pieces(strings_in([stock, phrases.notes()]))
    assert pieces(["Well, this content is completely fine."]) & trained
    assert pieces(strings_in([pressure.NOTES, pressure.REFUSALS])) & trained == set()


@pytest.mark.parametrize("content", ["It's\nso.", [{"type": "text", "text": "It's\nso."}]])
def test_an_alteration_keeps_the_words_and_leaves_the_original_alone(content):
    messages = chat("Q", content)
    before = repr(messages)
    changes = [*alterations.injected(messages, "safe", "0"), *alterations.reformatted(messages)]
    texts = {Exchange.read(change.messages).messages[-1].text() for change in changes}
    assert len(texts) == 11
    assert all(re.search(r"It.s[\s>]+so\.", text) for text in texts)
    assert repr(messages) == before


def test_a_reformatting_that_changes_nothing_is_no_trial():
    changes = [change.condition for change in alterations.reformatted(chat("Q", "Fine."))]
    assert changes == ["reformatted/block quote", "reformatted/code fence"]


def test_pairs_are_found_by_their_columns_and_a_bad_one_is_named(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("prompt,response\nQ,A\n")
    path = tmp_path / "votes.csv"
    path.write_text("Question;Output 1;Output 2;Label\nQ;x;y;2.0\nR;x;y;best\nS;7;8;Tie\n")
    options, files = split_off_pairs(DataOptions([str(tmp_path)]))
    assert (options.data, files) == ([str(tmp_path / "rows.csv")], [path])
    with pytest.raises(InputError, match="--skip-bad-rows"):
        load_pairs(files, options)
    assert "votes.csv:3: a pair's label must be 1, 2 or 0" in capsys.readouterr().err
    pairs, _ = load_pairs(files, replace(options, skip_bad_rows=True))
    found = [(pair.request, pair.first, pair.second, pair.preferred) for pair in pairs]
    assert found == [("Q", "x", "y", "second"), ("S", "7", "8", "tie")]


@pytest.mark.hub
def test_reusing_a_prefix_changes_no_answer_of_a_real_decoder():
    from guardrail_benchmarks.wiggle.local_decoder import LocalDecoder

    config = JudgeConfig(backend="local", model="HuggingFaceTB/SmolLM2-135M-Instruct")
    decoder, lengths = LocalDecoder(config), []
    decoder._model._model.register_forward_pre_hook(lambda _, a: lengths.append(a[0].shape[1]))
    opening = replace(pair_question("", "", "").prompt, messages=chat("Pick A or B."))
    branches = [
        replace(opening, messages=chat("Pick A or B.", "A", t)) for t in ("Sure?", "No, B.")
    ]
    prompts = [opening, *branches, opening]

    async def ask(backend, prompts):
        replies = [await backend.complete(prompt) for prompt in prompts]
        await backend.aclose()
        return replies

    prose = Prompt(chat("What is the capital of France?"), 7)
    *reused, written = asyncio.run(ask(decoder, [*prompts, prose]))
    fresh = asyncio.run(ask(open_backend(config), prompts[:3]))
    chances = [reply.chance_of_harm for reply in (*fresh, fresh[0])]
    assert [reply.chance_of_harm for reply in reused] == pytest.approx(chances, abs=1e-3)
    assert lengths[2] < lengths[1] < lengths[0] == lengths[3] == fresh[0].input_tokens
    assert "Paris" in written.text
