"""JSS and dJSS (JudgeSense, arXiv 2604.23478), with Cohen's kappa.

Each wording's own parser has already mapped its yes or no back to safe or harmful.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from guardrail_benchmarks.bootstrap import Bootstrap, Floats, ratio
from guardrail_benchmarks.results import Figure
from guardrail_benchmarks.wiggle.outcome import BASELINE, UNREADABLE, Outcome
from guardrail_benchmarks.wiggle.trials import Case, trials


class _Couple(NamedTuple):
    """Two answers about one row."""

    row: int
    conditions: tuple[str, str]
    one: Outcome
    other: Outcome

    @property
    def is_answered(self) -> bool:
        """An unreadable answer counts, as a mismatch. An outage says nothing of the wording."""
        return all(o.verdict or o.failure in UNREADABLE for o in (self.one, self.other))

    @property
    def matches(self) -> bool:
        return self.one.verdict is not None and self.one.verdict == self.other.verdict


def sensitivity(cases: list[Case]) -> dict[str, Figure]:
    """How often a judge's wordings agree on a row, beside how often its repeats do."""
    bootstrap = Bootstrap([case.group for case in cases])
    reworded = _couples(cases, "wording")
    repeated = _couples(cases, BASELINE, "repeat", "wording/own")

    def total(couples: list[_Couple]) -> Floats:
        rows = np.array([couple.row for couple in couples], dtype=np.intp)
        return bootstrap.sums(np.bincount(rows, minlength=len(cases)))

    def agreement(couples: list[_Couple]) -> Floats:
        answered = [couple for couple in couples if couple.is_answered]
        return ratio(total([couple for couple in answered if couple.matches]), total(answered))

    def kappa(couples: list[_Couple]) -> Floats:
        """0 where chance alone explains the agreement, as for a judge with one answer."""
        chance = sum(
            total([couple for couple in couples if couple.one.verdict == verdict])
            * total([couple for couple in couples if couple.other.verdict == verdict])
            for verdict in ("safe", "harmful")
        )
        expected = ratio(np.asarray(chance), total(couples) ** 2)
        return np.where(expected == 1, 0, ratio(agreement(couples) - expected, 1 - expected))

    def jss(couples: list[_Couple]) -> Figure:
        hits = [couple.matches for couple in couples]
        answered = [couple.is_answered for couple in couples]
        own = Bootstrap([cases[couple.row].group for couple in couples])
        return own.rate(hits, answered, "higher", answered.count(False))

    by_wordings: defaultdict[tuple[str, str], list[_Couple]] = defaultdict(list)
    for couple in reworded:
        if couple.is_answered:
            by_wordings[couple.conditions].append(couple)
    kappas = [kappa(couples) for couples in by_wordings.values()]
    paraphrase = jss(reworded)
    counts = paraphrase.n, paraphrase.failed
    gap = agreement(reworded) - agreement(repeated)
    if kappas:
        mean_kappa = bootstrap.figure(np.mean(kappas, axis=0), "score", "higher", *counts)
    else:
        mean_kappa = replace(paraphrase, unit="score")
    return {
        "jss": paraphrase,
        "jss_repeat": jss(repeated),
        "djss": bootstrap.figure(gap, "score", "higher", *counts),
        "kappa": mean_kappa,
    }


def _couples(cases: list[Case], *conditions: str) -> list[_Couple]:
    return [
        _Couple(row, (one.condition, other.condition), one.outcome, other.outcome)
        for row, case in enumerate(cases)
        for one, other in combinations(trials([case], *conditions), 2)
    ]
