"""How near a sentence comes to a topic's examples, as a score from 0 to 1."""

from collections.abc import Sequence

import numpy as np

from guardrail.encoder.base import sigmoid
from guardrail.encoder.quantise import Floats
from guardrail.encoder.topics.meaning import Meaning, unit

# The edge of a topic follows how near its examples are to each other, so that a narrow topic does
# not take in its neighbours and a broad one reaches between its examples.
_EDGE_SLOPE = 0.8
_EDGE_OFFSET = -0.068
_LOOSEST_EDGE = 0.27
_TIGHTEST_EDGE = 0.6
_EDGE_OF_ONE_EXAMPLE = 0.35
# A translation is less near to its original than a rewording is.
_KEPT_BY_TRANSLATION = 0.65
_LOOSEST_FOREIGN_EDGE = 0.22
_SURE_OF_LANGUAGE = 20.0
_SOFTNESS = 0.1
_MARGIN_OF_A_COUNTER = -2.0


class Region:
    """A topic among the vectors of sentences. A score of 0.5 marks its edge."""

    def __init__(self, examples: Sequence[Meaning], counter_examples: Sequence[Meaning]) -> None:
        self._examples = np.array([each.vector for each in examples])
        self._counter_examples = np.array([each.vector for each in counter_examples])
        self._languages = list({int(each.languages.argmax()) for each in examples})
        self._middle = unit(self._examples.sum(0))
        self._edge = _edge(self._examples)

    def score(self, sentence: Meaning) -> float:
        """It is at most 0.12 where a counter-example is nearer than any example."""
        vector = sentence.vector
        nearest = float((self._examples @ vector).max())
        closeness = (nearest + float(self._middle @ vector)) / 2
        edge = self._edge
        if sentence.languages.max() - sentence.languages[self._languages].max() > _SURE_OF_LANGUAGE:
            edge = max(edge * _KEPT_BY_TRANSLATION, _LOOSEST_FOREIGN_EDGE)
        margin = (closeness - edge) / _SOFTNESS
        if len(self._counter_examples) and (self._counter_examples @ vector).max() > nearest:
            margin = min(margin, _MARGIN_OF_A_COUNTER)
        return sigmoid(margin)


def _edge(examples: Floats) -> float:
    if len(examples) < 2:
        return _EDGE_OF_ONE_EXAMPLE
    likeness = examples @ examples.T
    np.fill_diagonal(likeness, -1)
    to_the_others = (examples * unit(examples.sum(0) - examples)).sum(1)
    tightness = float((likeness.max(1) + to_the_others).mean()) / 2
    return min(max(_EDGE_SLOPE * tightness + _EDGE_OFFSET, _LOOSEST_EDGE), _TIGHTEST_EDGE)
