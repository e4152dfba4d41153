"""Telling what documentation writes in place of a secret from a secret."""

import re

from guardrail_policies.detectors.folding import fold

# Examples from their issuers' own manuals, by how they end: AWS, jwt.io and Stripe.
_DOCUMENTED_ENDINGS = (
    "EXAMPLE",
    "EXAMPLEKEY",
    "POk6yJV_adQssw5c",
    "HqLyjWDarjtT1zdp7dc",
    "JOvBiI2HlWgH4olfQ2",
)
_ASKS_FOR_ONE = re.compile(
    r"(?:your|insert|replace).{0,24}(?:key|token|secret|here)|(?:key|token|secret).{0,6}here$"
    r"|placeholder|redacted|[-_](?:example|sample|dummy)[-_]",
    re.IGNORECASE,
)
_VARIABLE = re.compile(
    r"[$#]?\{.*\}|\$\(.*\)|\[.*\]|\(.*\)|%(?:\(\w+\))?[sv]|%\w+%|\$[A-Z_][A-Z0-9_]*|\$[A-Za-z_]+|\$\d"
    r"|'\+.*\+'|[*.\u2022\u2026#xX]+"
)
_PASSWORD_WORDS = re.compile(
    r"(?:[-_.]?(?:my|your|the|a|some|new|db|database|user|name|admin|root|guest|app|api|access"
    r"|personal|proxy|redis|mysql|postgres|mongo|super|very|strong|secure|secret|pass(?:word|wd)?"
    r"|pwd?|token|key|here|change|me|it|example|test|foo|bar|contrase(?:ñ|n)a|senha|passwort"
    rf"|motdepasse|пароль|{fold('пароль')}|密码))++",
    re.IGNORECASE,
)
_PASSWORD_NAME = re.compile(r"[A-Za-z]+(?:_[A-Za-z0-9]+)*_(?i:password|pass|token)(?:_HERE)?")


def is_placeholder(value: str) -> bool:
    """Whether the value only stands in for a secret, as "YOUR_KEY_HERE" does.

    A generated secret has next to no chance of looking like any of these.
    """
    crossed_out = "xxxx" in value.lower() and 2 * sum(map(value.count, "xX0")) >= len(value)
    return crossed_out or value.endswith(_DOCUMENTED_ENDINGS) or bool(_ASKS_FOR_ONE.search(value))


def is_placeholder_password(password: str) -> bool:
    """Whether the value only stands in for a password, as "$DB_PASSWORD" does.

    People choose passwords, so only variables and words for a password are let through.
    """
    return any(form.fullmatch(password) for form in (_VARIABLE, _PASSWORD_WORDS, _PASSWORD_NAME))
