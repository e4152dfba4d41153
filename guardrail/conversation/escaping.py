"""Making transcript text unable to act as a role marker or a control token."""

import re

from guardrail_policies.detectors.folding import well_formed

# Every known chat template opens a control token with "<" or with "[" before capitals.
_TAG_OPENING = re.compile(r"[<\uff1c\ufe64](?![\s\d=])")
_BRACKET_TOKEN = re.compile(r"[\[\uff3b](?=/?g?[A-Z][A-Z_]{2,30}[\]\uff3d])")
_SPEAKER = re.compile(
    r"^([^\w\n]{0,8}(?:user|human|agent|assistant|chatbot|system|model|tool)"
    r"(?: (?:message|question|response))?[^\w\n:]{0,4}):",
    re.IGNORECASE | re.MULTILINE,
)


def escape_markers(text: str) -> str:
    """Disarm role markers and control tokens, by swapping one character for a look-alike."""
    text = _TAG_OPENING.sub("\u2039", well_formed(text))
    text = _BRACKET_TOKEN.sub("\u27e6", text)
    return _SPEAKER.sub("\\1\ua789", text)
