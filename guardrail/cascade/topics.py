"""The `topic` and `off_topic` rules of a policy."""

from guardrail._runtime.steps import Steps, wait_for
from guardrail.cascade.state import CheckState
from guardrail.conversation.subject import Subject, Topic
from guardrail.encoder.passages import byte_length
from guardrail.encoder.scorer import Scorer, Wanted
from guardrail_policies.evidence import TopicScore
from guardrail_policies.schema import Policy

_BRIEF_BYTES = 16


class TopicRules:
    """Asks the topic model how near each new text comes to the rules' examples."""

    def __init__(self, policy: Policy, scorer: Scorer) -> None:
        self._scorer = scorer
        self._topics = [
            (rule, Topic(rule.id, rule.match.examples, rule.match.counter_examples or ()))
            for rule in policy.rules
            if rule.match.examples
        ]
        self._questions = {rule.id: rule.match.question for rule, _ in self._topics}

    def scores(self, state: CheckState, may_refuse: bool) -> Steps[tuple[TopicScore, ...]]:
        """A score for each judged part under each rule that covers it."""
        subjects = []
        for part in state.judged:
            if topics := tuple(topic for rule, topic in self._topics if rule.covers(part.stage)):
                subjects.append(Subject(part.text, stage=part.stage, topics=topics))
        if not subjects:
            return ()
        readings = yield from wait_for(self._scorer.score(subjects, Wanted(may_refuse=may_refuse)))
        return tuple(
            TopicScore(
                rule=rule,
                question=self._questions[rule],
                stage=subject.stage,
                score=score,
                is_brief=byte_length(subject.text) <= _BRIEF_BYTES
                and len(subject.text.split()) <= 2,
            )
            for subject, reading in zip(subjects, readings, strict=True)
            for rule, score in reading.categories.items()
        )
