"""How the heads' logits become one, on cases worked by hand."""

import numpy as np
import pytest

from guardrail.encoder.folder import Scoring, StageScale
from guardrail.encoder.opinions import Opinions
from guardrail.encoder.windows import Layout
from guardrail.training.scoring import UNFITTED, row_score

LAYOUT = Layout(cls_id=0, sep_id=1)
SCORING = Scoring(
    lexical_share=0.25,
    request_weight=0.5,
    stages=(StageScale(exit_below=-2), StageScale(scale=2, bias=-1)),
    thresholds=UNFITTED,
)


def opinions(window, ngram, *heads):
    return Opinions.of(window, ngram, [np.array(head, np.float32) for head in heads])


@pytest.mark.parametrize(("request_logit", "expected"), [(-6, 4), (0, 4), (3, 7)])
def test_a_request_can_raise_its_answer_but_not_lower_it(request_logit, expected):
    answered = opinions(LAYOUT.pair([5], [6]), 4, (0, 9), (3, request_logit))
    assert answered.logit(SCORING, 1) == pytest.approx(expected)


def test_a_request_that_is_judged_itself_counts_once():
    assert opinions(LAYOUT.alone([5]), 4, (9, 0), (9, 3)).logit(SCORING, 1) == pytest.approx(4)


@pytest.mark.parametrize(("request_logit", "logit"), [(0, -3), (4, 2)])
def test_a_harmful_request_keeps_a_window_from_leaving_early(request_logit, logit):
    window = opinions(LAYOUT.pair([5], [6]), 0, (-4, request_logit), (5, 0))
    assert row_score([window], SCORING, 0) == pytest.approx(1 / (1 + np.exp(-logit)))
