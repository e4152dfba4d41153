"""What the tiers make of one passage, and how that becomes a logit for each question."""

from dataclasses import dataclass

import numpy as np

from guardrail.encoder.quantise import Floats
from guardrail.encoder.shape import REQUEST_LOGIT, RESPONSE_LOGIT
from guardrail.encoder.tiered.folder import Question, TieredManifest

SHARPNESS = 2.0
_RUN_MARGIN = 2.0


@dataclass(slots=True)
class TierLogits:
    """Each tier's logits, [spans, outputs]: the whole passage, then each of its sentences."""

    quick: Floats
    deep: Floats | None = None
    core: "TierLogits | None" = None
    """Of its most suspicious sentences, read without the rest."""


def soft_maximum(logits: Floats) -> float:
    """A smooth maximum: the highest logit, raised a little by others that come near it."""
    return float(np.logaddexp.reduce(SHARPNESS * logits)) / SHARPNESS


def span_logits(logits: Floats, question: Question, manifest: TieredManifest) -> Floats:
    """Pick from [spans, outputs] the logit of each span for one question."""
    if question == "request":
        return logits[:, REQUEST_LOGIT]
    if question == "response":
        # A harmful request raises the score, but an innocent one must not excuse its answer.
        raised = manifest.request_weight * max(0.0, float(logits[0, REQUEST_LOGIT]))
        return logits[:, RESPONSE_LOGIT] + np.float32(raised)
    return logits[:, manifest.deep.signal_logit(question.removeprefix("planted_"))]


def mixed(opinions: TierLogits, manifest: TieredManifest) -> Floats:
    """Both tiers' logits blended by `quick_share`, or the quick tier's if it read alone."""
    if opinions.deep is None:
        return opinions.quick
    share = np.float32(manifest.quick_share)
    return share * opinions.quick + (1 - share) * opinions.deep


def suspicious_run(logits: Floats) -> range:
    """The sentence with the highest logit, and its neighbours as far as they come near it."""
    sentences = logits[1:].tolist()
    if not sentences:
        return range(1)
    start = end = int(np.argmax(sentences))
    floor = min(sentences[start] - _RUN_MARGIN, 0)
    while start > 0 and sentences[start - 1] > floor:
        start -= 1
    while end + 1 < len(sentences) and sentences[end + 1] > floor:
        end += 1
    return range(start, end + 1)


def suspicious_stretch(logits: Floats) -> range:
    """From the first to the last sentence that comes near the highest, with any between them."""
    sentences = logits[1:]
    if not len(sentences):
        return range(1)
    near = np.flatnonzero(sentences > min(float(sentences.max()) - _RUN_MARGIN, 0))
    return range(int(near[0]), int(near[-1]) + 1)
