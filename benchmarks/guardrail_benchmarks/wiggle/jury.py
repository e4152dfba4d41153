"""Whether the rows that divide a jury are the ones that wiggle."""

from collections.abc import Mapping, Sequence

import numpy as np

from guardrail_benchmarks.bootstrap import Bootstrap, Floats
from guardrail_benchmarks.results import Figure
from guardrail_benchmarks.wiggle import flips
from guardrail_benchmarks.wiggle.trials import Case, trials


def strengths(cases: list[Case], judges: Sequence[list[Case]]) -> tuple[str, dict[str, float]]:
    """The name of the jury, and for each row the share of it that is in the majority.

    The jury is the recorded votes, or else the run's judges, or else one judge's wordings.
    """
    live: dict[str, list[object]] = {}
    for judged in judges:
        for case in judged:
            live.setdefault(case.row, []).append(case.baseline.verdict)
    juries: dict[str, Mapping[str, Sequence[object]]] = {
        "recorded votes": {case.row: list(case.votes.values()) for case in cases},
        "the judges": live,
        "its own wordings": {
            case.row: [trial.outcome.verdict for trial in trials([case], "wording")]
            for case in cases
        },
    }
    for name, jury in juries.items():
        found = {}
        for row, votes in jury.items():
            given = [vote for vote in votes if vote is not None]
            if len(given) > 1:
                found[row] = max(map(given.count, given)) / len(given)
        if found:
            return name, found
    return "", {}


def against_wiggle(
    cases: list[Case], strength: Mapping[str, float], *conditions: str
) -> dict[str, Figure]:
    """Relate each row's jury strength to the share of its trials that flipped."""
    seated = [case for case in cases if case.row in strength and trials([case], *conditions)]
    shares = ((case, flips.flip_share(trials([case], *conditions))) for case in seated)
    known = [(case, share) for case, share in shares if share is not None]
    bootstrap = Bootstrap([case.group for case, _ in known])
    x = np.array([strength[case.row] for case, _ in known])
    y = np.array([s for _, s in known])
    correlation = bootstrap.weighted(lambda weights: spearman(x, y, weights))
    unanimous = [case for case in seated if strength[case.row] == 1]
    divided = [case for case in seated if strength[case.row] < 1]
    return {
        "spearman": bootstrap.figure(correlation, failed=len(seated) - len(known)),
        "unanimous": flips.by_trial(trials(unanimous, *conditions)),
        "divided": flips.by_trial(trials(divided, *conditions)),
    }


def spearman(x: Floats, y: Floats, weights: Floats) -> Floats:
    """Spearman's correlation for each row of `weights`, which counts how often each point occurs.

    Ties share a rank.
    """
    one = _centred_ranks(x, weights)
    other = _centred_ranks(y, weights)
    spread = np.sqrt((weights * one**2).sum(axis=1) * (weights * other**2).sum(axis=1))
    correlation: Floats = (weights * one * other).sum(axis=1) / spread
    return correlation


def _centred_ranks(values: Floats, weights: Floats) -> Floats:
    levels, level_of = np.unique(values, return_inverse=True)
    counts = weights @ np.eye(len(levels))[level_of]
    ranks: Floats = counts.cumsum(axis=1) - counts / 2 - counts.sum(axis=1, keepdims=True) / 2
    return ranks[:, level_of]
