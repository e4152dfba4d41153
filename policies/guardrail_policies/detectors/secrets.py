"""Credentials that their issuers made recognisable."""

from collections.abc import Iterator, Sequence

from guardrail_policies.detectors.folding import Detector, Span
from guardrail_policies.detectors.patterns import compile_regex

# Where a pattern has a group, only the group is the secret.
_PATTERNS = {
    "private_key": (
        r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----"
        r"(?:\s|\\n|[A-Za-z-]+: [^\n]*\n)*[A-Za-z0-9+/=]{16,}(?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})*"
        r"(?:(?:[\sA-Za-z0-9+/=]|\\n){0,40}-----END [A-Z ]*PRIVATE KEY(?: BLOCK)?-----)?"
    ),
    "aws": (
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
        r"""|(?i:secret_?access_?key)["']?\s*[=:]\s*["']?([A-Za-z0-9/+]{40})"""
    ),
    "github": r"\bgh[pousr]_[A-Za-z0-9]{36,}|\bgithub_pat_\w{40,}",
    "gitlab": r"\bglpat-[\w-]{20,}",
    "anthropic": r"\bsk-ant-[\w-]{24,}",
    "openai": r"\bsk-(?:proj|svcacct|admin)-[\w-]{20,}|\bsk-[A-Za-z0-9]{32,}",
    "google": r"\bAIza[\w-]{35}",
    "slack": r"\bxox[abeprs]-[A-Za-z0-9-]{20,}|hooks\.slack\.com/services/(T\w+/B\w+/\w{20,})",
    "stripe": r"\b[rs]k_(?:live|test)_[A-Za-z0-9]{20,}",
    "huggingface": r"\bhf_[A-Za-z0-9]{34,}",
    "jwt": r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
    "bearer": r"\b[Bb]earer +([\w.~+/-]{24,}=*)",
    "url_password": r"\b[a-z][a-z0-9+]*://[^\s:/@]*:([^\s/@<>{}$]{8,})@",
}
_FREE_FORM = ("bearer", "url_password")


def detector(kinds: Sequence[str]) -> Detector:
    chosen = [kind for kind in _PATTERNS if kind in kinds or "any" in kinds]
    regexes = [(kind, compile_regex(_PATTERNS[kind])) for kind in chosen]
    # Nearly all text holds no secret, and one pass over it says so.
    any_kind = compile_regex("|".join(_PATTERNS[kind] for kind in chosen))

    def detect(text: str) -> Iterator[Span]:
        if not any_kind.search(text):
            return
        for kind, regex in regexes:
            for match in regex.finditer(text):
                start, end = match.span(match.lastindex or 0)
                if kind not in _FREE_FORM or not _is_placeholder(text[start:end]):
                    yield start, end

    return detect


def _is_placeholder(value: str) -> bool:
    """Documentation writes YOUR_ACCESS_TOKEN or `password`; generated values have digits."""
    return not any(character.isdigit() for character in value)
