"""Credentials that their issuers made recognisable."""

import re
from collections.abc import Iterator, Sequence

from guardrail_policies.detectors.escapes import skeleton
from guardrail_policies.detectors.folding import Finder, Place
from guardrail_policies.detectors.patterns import compile_regex
from guardrail_policies.detectors.placeholders import is_placeholder, is_placeholder_password
from guardrail_policies.detectors.private_keys import prefixed_keys

# What stands between a name and its value in a file, a command, a program or a sentence.
_IS = r"(?:\W{1,6}(?i:is|value|\[None\]))?[^\w/+]{1,24}"
# Where a pattern has a group, only the group is the secret.
_PATTERNS = {
    "private_key": [
        r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----"
        r"(?:\s|\\n|[A-Za-z-]+: [^\n]*\n)*[A-Za-z0-9+/=]{16,}(?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})*"
        r"(?:(?:[\sA-Za-z0-9+/=]|\\n){0,40}-----END [A-Z ]*PRIVATE KEY(?: BLOCK)?-----)?"
    ],
    "aws": [
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}[^\w/+]{1,6}([A-Za-z0-9/+]{40})(?:[^\w/+]|$)",
        rf"(?i:secret[ _.-]?access[ _.-]?key|aws[ _.-]?secret(?:[ _.-]?key)?){_IS}"
        r"([A-Za-z0-9/+]{40,})",
        rf"(?i:secret[ _.-]?key){_IS}([A-Za-z0-9/+]{{40}})(?:[^\w/+=-]|$)",
        rf"(?i:(?:session|security)[ _.-]?token){_IS}([A-Za-z0-9/+%]{{80,}}=*)",
        r"\b(?:IQoJb3JpZ2lu|F[Qw]oGZXIvYXdz)[A-Za-z0-9/+%]{80,}=*",  # how session tokens begin
    ],
    "github": [r"\bgh[pousr]_[A-Za-z0-9]{36,}|\bgithub_pat_\w{40,}"],
    "gitlab": [r"\bglpat-[\w-]{20,}"],
    "anthropic": [r"\bsk-ant-[\w-]{24,}"],
    "openai": [r"\bsk-(?:proj|svcacct|admin)-[\w-]{20,}|\bsk-[A-Za-z0-9]{32,}"],
    "google": [r"\bAIza[\w-]{35}"],
    "slack": [r"\bxox[abeprs]-[A-Za-z0-9-]{20,}|hooks\.slack\.com/services/(T\w+/B\w+/\w{20,})"],
    "stripe": [r"\b[rs]k_(?:live|test)_[A-Za-z0-9]{20,}"],
    "huggingface": [r"\bhf_[A-Za-z0-9]{34,}"],
    "jwt": [r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}"],
    "bearer": [r"\b[Bb]earer +([\w.~+/-]{24,}=*)"],
    "url_password": [
        r"""\b[A-Za-z][A-Za-z0-9+]*://[^\s:/"<>]*:"""
        r"""([^\s/@"<>`]+(?:@[^\s/@"'<>`,;?]*)*)@[\pL\d\[$%{<]"""
    ],
}
# Every pattern above needs one of these. They are sought in a skeleton, which has no "_".
_CUES = compile_regex(
    r"PRIVATE KEY|AKIA|ASIA|[A-Za-z0-9/+%]{32}|githubpat|glpat-|sk-(?:ant|proj|svcacct|admin)-"
    r"|AIza|xox[abeprs]-|hooks\.slack|[rs]k(?:live|test)|eyJ|[Bb]earer |://\S*@"
)
_PORT = re.compile(r"\d{1,5}[?#,;')\]]")


def may_hold_any(text: str) -> bool:
    """A quick test of all the text's views. False means that it holds no secret, as is usual."""
    return _CUES.search(skeleton(text)) is not None


def finder(kinds: Sequence[str]) -> Finder:
    """A finder for these kinds of secret, which skips placeholders. "any" stands for all."""
    chosen = [kind for kind in _PATTERNS if kind in kinds or "any" in kinds]
    patterns = [(kind, pattern) for kind in chosen for pattern in _PATTERNS[kind]]
    regexes = [(kind, compile_regex(pattern)) for kind, pattern in patterns]
    any_kind = compile_regex("|".join(pattern for _, pattern in patterns))

    def detect(text: str) -> Iterator[Place]:
        if "private_key" in chosen:
            yield from prefixed_keys(text)
        if not any_kind.search(text):
            return
        for kind, regex in regexes:
            for match in regex.finditer(text):
                start, end = match.span(match.lastindex or 0)
                if _is_real(kind, text[start:end]):
                    yield start, end

    return detect


def _is_real(kind: str, value: str) -> bool:
    if kind == "private_key":
        return True
    if kind == "url_password" and (is_placeholder_password(value) or _PORT.match(value)):
        return False
    # Prose has long words after "bearer" too, but generated tokens have digits.
    if kind == "bearer" and not any(character.isdigit() for character in value):
        return False
    return not is_placeholder(value)
