"""API keys, and what each may do. A caller's headers can tighten that, and nothing loosens it."""

import base64
import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from guardrail import ConfigError, InputError
from guardrail.config.credentials import read_key
from guardrail.config.guard import Config
from guardrail.config.judges import BudgetConfig
from guardrail_adapters.proxy.upstreams import CREDENTIAL_HEADERS
from guardrail_adapters.wire.base import parse_json

_ASKS_FOR_NO_GUARD = ("", "none", "off", "disabled", "false", "shadow")


@dataclass(frozen=True, slots=True)
class KeyLimits:
    """The policy, rate limit and judge budget that apply to one API key's requests."""

    key: str | None
    policy: str
    requests_per_minute: float | None = None
    budget: BudgetConfig = field(default_factory=BudgetConfig)
    context: Mapping[str, Any] = field(default_factory=dict)
    """What the operator has detectors told of this key. A caller cannot change it."""
    added_policy: str | None = None
    fail_closed: bool = False
    """The caller has cut the judges' budget, which must not become a way past the judges."""

    def tightened(self, headers: Mapping[str, str], offered: list[str]) -> "KeyLimits":
        """These limits with any stricter ones that a request's `x-guardrail-*` headers ask for.

        `offered` names the policies that a caller may add.
        """
        added = headers.get("x-guardrail-policy", "").strip()
        rate = _number(headers, "x-guardrail-requests-per-minute")
        asked_calls = _number(headers, "x-guardrail-judge-calls")
        asked_usd = _number(headers, "x-guardrail-judge-usd")
        if not added and rate is None and asked_calls is None and asked_usd is None:
            return self
        if added not in offered and added.lower() not in _ASKS_FOR_NO_GUARD:
            raise InputError(f"x-guardrail-policy must be one of {', '.join(offered)}")
        calls = _lower(self.budget.calls, asked_calls)
        usd = _lower(self.budget.usd, asked_usd)
        is_cut = calls != self.budget.calls or usd != self.budget.usd
        cut = {"calls": calls, "usd": usd, "when_spent": "on_error"}
        return replace(
            self,
            requests_per_minute=_lower(self.requests_per_minute, rate),
            budget=self.budget.model_copy(update=cut) if is_cut else self.budget,
            added_policy=added if added in offered else None,
            fail_closed=is_cut,
        )


class Keys:
    """The API keys that the proxy accepts, read from the environment."""

    def __init__(self, config: Config) -> None:
        proxy = config.proxy
        self._open = None if proxy.needs_key else KeyLimits(None, config.policy)
        self._limits: dict[bytes, KeyLimits] = {}
        for key in proxy.keys:
            limits = KeyLimits(
                key.name,
                key.policy or config.policy,
                key.requests_per_minute,
                key.budget,
                key.context,
            )
            self._add(key.key_env, f"key {key.name}", limits)
        if proxy.api_keys_env:
            self._add(proxy.api_keys_env, "proxy", KeyLimits(None, config.policy))

    def _add(self, variable: str, owner: str, limits: KeyLimits) -> None:
        """A variable may hold several keys, so that one can be replaced without a gap."""
        keys = {key.strip() for key in read_key(variable, owner).split(",")} - {""}
        if not keys:
            raise ConfigError(f"{owner}: the environment variable holds no key")
        for key in keys:
            if self._limits.setdefault(_digest(key), limits) is not limits:
                raise ConfigError(f"{owner}: one of its keys also stands under another name")

    def limits_for(self, headers: Mapping[str, str], from_browser: bool) -> KeyLimits | None:
        """The limits of the key in these headers, or None if the request may not come in.

        A browser can only send a key as the password of Basic authentication.
        """
        if self._open is not None:
            return self._open
        offered = [headers.get(name, "").rpartition(" ")[2] for name in CREDENTIAL_HEADERS]
        if from_browser:
            offered.append(_password(headers.get("authorization", "")))
        for key in offered:
            # Digests are compared, so the time taken says nothing about a key.
            limits = self._limits.get(_digest(key))
            if limits is not None:
                return limits
        return None


def context_in(headers: Mapping[str, str]) -> dict[str, Any]:
    """What a caller sends for detectors, as a JSON object in `x-guardrail-context`."""
    if "x-guardrail-context" not in headers:
        return {}
    try:
        context = parse_json(headers["x-guardrail-context"])
    except InputError:
        context = None
    if not isinstance(context, dict):
        raise InputError("x-guardrail-context must be a JSON object")
    return context


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _password(authorization: str) -> str:
    try:
        return base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")[2]
    except ValueError:
        return ""


def _number(headers: Mapping[str, str], name: str) -> float | None:
    if name not in headers:
        return None
    try:
        number = float(headers[name])
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{name} must be a number, 0 or more")
    return number


def _lower(own: float | None, asked: float | None) -> float | None:
    return min((limit for limit in (own, asked) if limit is not None), default=None)
