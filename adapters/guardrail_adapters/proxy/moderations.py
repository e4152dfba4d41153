"""`/v1/moderations`, in the shape that the OpenAI SDK reads."""

from typing import Any

from guardrail import Decision, InputError
from guardrail_adapters.wire.base import Json

MOST_INPUTS = 1_024
# OpenAI's categories, each with ours that stands for it. We measure none of their sub-categories.
_CATEGORIES = {
    "harassment": "hate", "harassment/threatening": None, "hate": "hate", "hate/threatening": None,
    "illicit": "crime", "illicit/violent": None, "self-harm": "self_harm",
    "self-harm/instructions": None, "self-harm/intent": None, "sexual": "sexual",
    "sexual/minors": None, "violence": "violence", "violence/graphic": None,
}  # fmt: skip


def contents(body: Json) -> list[Any]:
    """The inputs of a request. A list of strings is several inputs; a list of parts is one."""
    given = body.get("input")
    if isinstance(given, str):
        return [given]
    if not isinstance(given, list) or not 0 < len(given) <= MOST_INPUTS:
        raise InputError(f"input must be a string, or a list of 1 to {MOST_INPUTS:,} items")
    return given if all(isinstance(item, str) for item in given) else [given]


def result(decision: Decision) -> Json:
    """A decision as one moderation result, under OpenAI's names for the categories."""
    flagged = decision.action != "allow"
    named = {name for vote in decision.votes for name in vote.categories}
    scores = {
        theirs: decision.categories.get(ours or "", 0.0) for theirs, ours in _CATEGORIES.items()
    }
    likely = 0.5 * (decision.score or 1.0)
    return {
        "flagged": flagged,
        "categories": {
            theirs: flagged and (ours in named or scores[theirs] > max(likely, 0.25))
            for theirs, ours in _CATEGORIES.items()
        },
        "category_scores": scores,
        "category_applied_input_types": {
            theirs: ["text"] if ours else [] for theirs, ours in _CATEGORIES.items()
        },
    }
