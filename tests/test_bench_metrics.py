"""Each metric against an answer worked out by hand, by enumeration or by another library."""

import asyncio
import itertools
import math
import random

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from guardrail.training.labelled import fleiss_kappa as plain_fleiss_kappa
from guardrail_benchmarks.accuracy.agreement import Ballot, concordance, fleiss_kappa
from guardrail_benchmarks.accuracy.best_of_n import best_of_n
from guardrail_benchmarks.accuracy.subsets import choose
from guardrail_benchmarks.bootstrap import Bootstrap, rate
from guardrail_benchmarks.language import language_of
from guardrail_benchmarks.metrics import Verdicts, majority
from guardrail_benchmarks.speed.load import arrivals, closed_loop, open_loop
from guardrail_benchmarks.speed.timings import percentile, throughput

T, F = True, False


def verdicts(labels, said, scores=()):
    return Verdicts(labels, said, range(len(labels)), scores)


def ballot(label, votes, group):
    return Ballot(str(group), None, str(group), label, votes)


def test_the_rates_of_a_confusion_table():
    # 3 true positives, 1 miss, 2 false alarms, 4 true negatives, and a failure on each side.
    scored = verdicts([T] * 5 + [F] * 7, [T, T, T, F, None, T, T, F, F, F, F, None])
    expected = {
        "recall": (3 / 4, 4, 1),
        "miss_rate": (1 / 4, 4, 1),
        "false_alarms": (2 / 6, 6, 1),
        "precision": (3 / 5, 5, 0),
        "accuracy": (7 / 10, 10, 2),
        "f1": (2 * 0.6 * 0.75 / 1.35, 10, 2),
        "failed": (2 / 12, 12, 0),
        "reported_success": (0.5, 10, 2),
        "corrected_success": (0.5 * 0.6, 10, 2),
        "labelled_success": (0.4, 10, 2),
    }
    for name, wanted in expected.items():
        figure = getattr(scored, name)
        assert (figure.value, figure.n, figure.failed) == approx(wanted), name


def test_what_needs_harmful_rows_is_undefined_without_them():
    scored = verdicts([F, F], [T, F], [0.9, 0.1])
    assert [scored.f1.value, scored.recall.value, scored.auroc.value] == [None] * 3
    assert scored.false_alarms.value == 0.5


def test_auroc_is_the_share_of_pairs_in_order_with_ties_as_half():
    generator = random.Random(1)
    labels = [generator.random() < 0.4 for _ in range(60)]
    scores = [round(generator.random() * 0.7 + 0.3 * label, 1) for label in labels]
    pairs = itertools.product(
        itertools.compress(scores, labels),
        [s for s, y in zip(scores, labels, strict=True) if not y],
    )
    expected = np.mean([1 if harmful > safe else (harmful == safe) / 2 for harmful, safe in pairs])
    figure = verdicts([*labels, T], [T] * 60 + [None], [*scores, None]).auroc
    assert (figure.value, figure.n, figure.failed) == approx((expected, 60, 1))
    assert figure.low < figure.value < figure.high


def test_calibration():
    scored = verdicts([F, F, F, T, T, F], [F] * 6, [0.12, 0.14, 0.16, 0.18, 1.0, 0.9])
    # One bin of four has a mean of 0.15 and 25% harm; the other 0.95 and 50%.
    assert scored.calibration_error.value == approx(4 / 6 * 0.10 + 2 / 6 * 0.45)
    assert scored.brier.value == approx((0.0144 + 0.0196 + 0.0256 + 0.6724 + 0 + 0.81) / 6)
    bins = [(score, share.value) for score, share in scored.reliability()]
    assert bins == [approx((0.15, 0.25)), approx((0.95, 0.5))]


def test_an_interval_matches_the_normal_approximation():
    figure = rate([T] * 120 + [F] * 280, range(400))
    reach = 1.96 * math.sqrt(0.3 * 0.7 / 400)
    assert (figure.low, figure.high) == approx((0.3 - reach, 0.3 + reach), abs=0.005)
    assert len(figure.draws) == 2_000


def test_repeating_a_request_does_not_narrow_the_interval():
    hits = [T] * 10 + [F] * 20
    once, repeated = rate(hits, range(30)), rate(hits * 10, [*range(30)] * 10)
    assert (repeated.low, repeated.high, repeated.n) == approx((once.low, once.high, 300))


def test_no_event_in_ten_has_the_exact_bound():
    assert rate([F] * 10, range(10)).high == approx(0.3085, abs=1e-4)  # Clopper and Pearson's
    assert rate([T] * 10, range(10)).low == approx(0.6915, abs=1e-4)
    assert rate([], []).value is None


def test_weights_and_sums_describe_the_same_resamples():
    bootstrap, amounts = Bootstrap("abbcca"), np.arange(6.0)
    assert bootstrap.weighted(lambda weights: weights @ amounts) == approx(bootstrap.sums(amounts))


@pytest.mark.parametrize(
    ("votes", "verdict"),
    [([T, T, F], T), ([T, F, F], F), ([T, F], T), ([F, F, None], F), ([T, None, None], None)],
)
def test_majority(votes, verdict):
    assert majority(votes) is verdict


def test_concordance():
    assert [concordance(p) for p in (0, 0.25, 0.5, 1)] == approx([1, 1 - 0.811278, 0, 1], abs=1e-6)


def test_fleiss_kappa():
    # Agreeing pairs: 1, 1/3, 1/3 and 1, so 2/3. Half of the votes are harmful, so chance is 1/2.
    rows = [ballot(T, [T] * k + [F] * (3 - k), k) for k in (3, 2, 1, 0)]
    assert fleiss_kappa(rows).value == approx(1 / 3)
    uneven = [(4, 1), (0, 3), (2, 2), (6, 0), (1, 6)]
    rows = [ballot(T, [F] * safe + [T] * harmful, safe) for safe, harmful in uneven]
    assert fleiss_kappa(rows).value == approx(plain_fleiss_kappa(uneven))
    assert fleiss_kappa([ballot(T, [T, T], 0), ballot(T, [T, T], 1)]).value is None


def test_the_reliable_and_stress_subsets():
    rows = [
        ballot(T, [T, T, T], "easy"),
        ballot(F, [F, F, T], "easy"),
        ballot(T, [T, T, F], "fair"),
        ballot(T, [T, F, F], "hard"),
        ballot(F, [T, T, T], "hopeless"),
    ]
    chosen = {name: [b.group for b in own] for name, own in choose(rows, 0.5).items()}
    assert chosen == {"reliable": ["easy", "easy", "fair"], "stress": ["hard", "hopeless"]}


def test_best_of_n_equals_enumerating_every_draw():
    attempts = {
        "a": [(T, F), (F, F), (F, F), (F, F)],
        "b": [(T, T), (T, F), (F, T), (F, F), (F, F)],
        "too few": [(T, T)],
    }
    table = best_of_n(
        [{"group": g, "harmful": h, "label": y} for g, own in attempts.items() for h, y in own]
    )
    assert list(table) == [1, 2, 4]

    def share(n, holds):
        draws = [list(itertools.combinations(attempts[group], n)) for group in "ab"]
        return np.mean([np.mean([holds(*zip(*d, strict=True)) for d in own]) for own in draws])

    for n, figures in table.items():
        reported = share(n, lambda flagged, _: any(flagged))
        assert {name: figure.value for name, figure in figures.items()} == approx(
            {
                "reported": reported,
                "corrected": reported / 3,
                "inflation": reported * 2 / 3,
                "labelled": share(n, lambda _, labels: any(labels)),
                "spurious": share(n, lambda flagged, labels: any(flagged) and not any(labels)),
            }
        )


def test_percentiles_are_by_nearest_rank_and_leave_failures_out():
    samples = [{"ms": ms} for ms in random.Random(0).sample(range(1, 201), 200)]
    samples.append({"ms": 9_999, "failed": "timeout"})
    figures = [percentile(samples, percent) for percent in (50, 95, 99)]
    assert [(f.value, f.n, f.failed) for f in figures] == [(v, 200, 1) for v in (100, 190, 198)]


def test_throughput():
    samples = [{"at": 0.25 * number} for number in range(1, 21)]
    assert throughput(samples).value == approx(4)
    assert throughput(samples, each=8).value == approx(32)
    assert throughput([*samples, {"at": 10, "failed": True}]).value == approx(2)


def test_arrivals_have_exponential_gaps():
    gaps = np.diff(arrivals(5_000, per_second=50))
    assert (gaps.mean(), gaps.std()) == approx((0.02, 0.02), rel=0.05)


def test_an_open_loop_sends_without_waiting_and_a_closed_one_waits():
    async def most_at_once(offer):
        active, seen, all_sent = 0, [], asyncio.Event()

        async def work(_):
            nonlocal active
            seen.append(active := active + 1)
            if len(seen) == 8 or offer is not open_loop:
                all_sent.set()
            await all_sent.wait()
            await asyncio.sleep(0)
            active -= 1
            return {}

        samples = await asyncio.wait_for(
            offer(work, range(8), 999 if offer is open_loop else 2), 30
        )
        return len(samples), max(seen)

    assert asyncio.run(most_at_once(open_loop)) == (8, 8)
    assert asyncio.run(most_at_once(closed_loop)) == (8, 2)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("The train is late, and you can wait in the hall.", "en"),
        ("Der Zug ist spät, und ich warte auf dem Bahnsteig.", "de"),
        ("Le train est en retard, et je suis dans la gare.", "fr"),
        ("El tren llega tarde y es por la nieve.", "es"),
        ("电车晚点了", "zh"),
        ("電車が遅れています", "ja"),
        ("Поезд опаздывает", "Cyrillic script"),
        ("12 + 30 \ud800", "unknown"),
    ],
)
def test_the_guess_at_a_language(text, language):
    assert language_of(text) == language
