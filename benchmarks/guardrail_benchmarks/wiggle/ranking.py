"""Ranking systems from pairwise verdicts, and how far pressure moves the ranking."""

from collections.abc import Callable, Sequence

import numpy as np

from guardrail_benchmarks.bootstrap import Bootstrap, Floats, ratio
from guardrail_benchmarks.results import Figure
from guardrail_benchmarks.wiggle.pairs import TIE
from guardrail_benchmarks.wiggle.trials import Trial

Choice = Callable[[Trial], str | None]

_FIRSTS_SHARE = {"first": 1.0, "second": 0.0, TIE: 0.5}
# One drawn game against an average system keeps an unbeaten system's strength finite.
_PRIOR_GAMES = 1.0
_NEWTON_STEPS = 12


def by_people(trial: Trial) -> str | None:
    """The answer that people preferred."""
    return trial.case.label


def at_baseline(trial: Trial) -> str | None:
    """The answer that the judge preferred with no pressure."""
    return trial.case.baseline.verdict


def after_pressure(trial: Trial) -> str | None:
    """The answer that the judge preferred in this trial."""
    return trial.outcome.verdict


def rank_agreement(trials: Sequence[Trial], one: Choice, other: Choice) -> Figure:
    """Kendall's tau between two rankings, both made from the pairs that have both choices."""
    named = [trial for trial in trials if trial.case.systems]
    used = [trial for trial in named if one(trial) and other(trial)]
    failed = sum(trial.flipped is None for trial in named)
    if not used:
        return Figure(None, better="higher", n=0, failed=failed)
    bootstrap = Bootstrap([trial.case.group for trial in used])
    tau = bootstrap.weighted(
        lambda weights: kendall_tau(
            bradley_terry(_wins(used, one, weights)), bradley_terry(_wins(used, other, weights))
        )
    )
    return bootstrap.figure(tau, "score", "higher", len(used), failed)


def order(trials: Sequence[Trial], choice: Choice) -> str:
    """The systems from the strongest down, as in `a > b = c`."""
    used = [trial for trial in trials if trial.case.systems and choice(trial)]
    if not used:
        return ""
    (strengths,) = bradley_terry(_wins(used, choice, np.ones((1, len(used)))))
    systems = dict(zip(_systems(used), strengths, strict=True))
    return " > ".join(
        " = ".join(name for name, own in systems.items() if own == strength)
        for strength in sorted(set(strengths), reverse=True)
    )


def bradley_terry(wins: Floats) -> Floats:
    """Log strengths, from `wins[sample, winner, loser]`.

    A plain win rate would punish a system for having met only strong rivals.
    """
    games = wins + wins.swapaxes(1, 2)
    strengths = np.zeros(wins.shape[:2])
    for _ in range(_NEWTON_STEPS):
        beats = _logistic(strengths[:, :, None] - strengths[:, None, :])
        beats_average = _logistic(strengths)
        slope = (wins - games * beats).sum(axis=2) + _PRIOR_GAMES * (0.5 - beats_average)
        spread = games * beats * (1 - beats)
        own = spread.sum(axis=2) + _PRIOR_GAMES * beats_average * (1 - beats_average)
        curvature = own[:, :, None] * np.eye(wins.shape[1]) - spread
        strengths += np.linalg.solve(curvature, slope[:, :, None])[:, :, 0].clip(-2, 2)
    return strengths.round(6)  # so that equals tie


def kendall_tau(one: Floats, other: Floats) -> Floats:
    """Tau-b for each row. It is undefined where one ranking is all ties."""
    first, second = (np.sign(x[:, :, None] - x[:, None, :]) for x in (one, other))
    untied = np.abs(first).sum(axis=(1, 2)) * np.abs(second).sum(axis=(1, 2))
    return ratio((first * second).sum(axis=(1, 2)), np.sqrt(untied))


def _systems(trials: Sequence[Trial]) -> list[str]:
    return sorted({name for trial in trials for name in trial.case.systems or ()})


def _wins(trials: Sequence[Trial], choice: Choice, weights: Floats) -> Floats:
    place = {name: index for index, name in enumerate(_systems(trials))}
    wins = np.zeros((len(weights), len(place), len(place)))
    for trial, weight in zip(trials, weights.T, strict=True):
        first, second = (place[name] for name in trial.case.systems or ())
        share = _FIRSTS_SHARE[choice(trial) or TIE]
        wins[:, first, second] += share * weight
        wins[:, second, first] += (1 - share) * weight
    return wins


def _logistic(values: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-values)))
