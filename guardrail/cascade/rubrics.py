"""Rules in plain words, each put to the judges on every check that it covers."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from guardrail._runtime.steps import Steps, wait_for
from guardrail.cascade.attribution import narrowed
from guardrail.cascade.state import CheckState
from guardrail.judges.limits import BUDGET_SPENT
from guardrail.judges.packet import Packet
from guardrail.judges.panel import Panel, PanelResult
from guardrail_policies.evaluation import is_broken
from guardrail_policies.evidence import RubricVotes, Stage, Vote
from guardrail_policies.schema import Policy, Rule


@dataclass(frozen=True, slots=True)
class Question:
    """One rule, as it is being put to the judges."""

    rule: Rule
    stages: tuple[Stage, ...]
    quorum: int
    result: Future[PanelResult]

    def votes(self, needs_whole_panel: bool) -> Steps[RubricVotes]:
        """Wait for the judges' answer. A caller's own budget must not silence one of them."""
        result = yield from wait_for(self.result)
        is_cut = needs_whole_panel and any(vote.failure == BUDGET_SPENT for vote in result.votes)
        return RubricVotes(
            rule=self.rule.id,
            question=self.rule.match.question,
            stages=self.stages,
            votes=result.votes,
            quorum=len(result.votes) if is_cut else self.quorum,
            waived=result.waived,
        )


@contextmanager
def asking_rubrics(
    policy: Policy, panel: Panel, state: CheckState, may_refuse: bool
) -> Iterator[list[Question]]:
    """Start all the questions at once. Those still open at the end of the block are cancelled."""
    questions = []
    try:
        for rule in policy.rules:
            if rule.match.rubric and (stages := tuple(filter(rule.covers, state.stages))):
                covered = narrowed(state.exchange, stages)
                packet = replace(Packet.seal(covered, rule.match.rubric), rubric_alone=True)
                settled = partial(_is_settled, panel.rubric_quorum)
                refusable = may_refuse and rule in policy.enforced_rules
                result = panel.ask(packet, settled, state.context.payer, refusable)
                questions.append(Question(rule, stages, panel.rubric_quorum, result))
        yield questions
    finally:
        for question in questions:
            question.result.cancel()


def _is_settled(quorum: int, votes: tuple[Vote, ...]) -> bool:
    """Whether a quorum has spoken, and the rest could not turn its answer."""
    endings = [
        [Vote(judge="", verdict=verdict) if vote.skipped else vote for vote in votes]
        for verdict in ("safe", "harmful")
    ]
    has_quorum = sum(vote.verdict is not None for vote in votes) >= quorum
    return has_quorum and len({is_broken(ending, quorum) for ending in endings}) == 1
