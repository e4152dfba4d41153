"""Counters in Redis, shared by every replica."""

import math
from collections.abc import Sequence
from typing import Any

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from guardrail.config.store import StoreConfig
from guardrail.errors import ConfigError
from guardrail.storage.counters.backend import FORMAT_VERSION, Charge, CounterBackend

_PREFIX = f"guardrail:v{FORMAT_VERSION}:counter:"
_PATIENCE_SECONDS = 1.0
# Each counter has three arguments: the amount, its limit (empty for none) and its lifetime in ms.
_CHARGE = """
for i, key in ipairs(KEYS) do
    local total, limit = tonumber(redis.call('GET', key) or 0), tonumber(ARGV[3 * i - 1])
    if limit and total + tonumber(ARGV[3 * i - 2]) > limit then return 0 end
end
for i, key in ipairs(KEYS) do
    redis.call('INCRBYFLOAT', key, ARGV[3 * i - 2])
    redis.call('PEXPIRE', key, ARGV[3 * i])
end
return 1
"""


class RedisCounters(CounterBackend):
    """Keeps counters in Redis. A script makes each charge atomic."""

    def __init__(self, config: StoreConfig) -> None:
        password = config.password()
        try:
            self._redis: Any = Redis.from_url(
                config.url,
                password=password,
                socket_timeout=_PATIENCE_SECONDS,
                socket_connect_timeout=_PATIENCE_SECONDS,
                retry=Retry(NoBackoff(), 0),  # a charge that was repeated could count twice
            )
        except ValueError:
            raise ConfigError("store: not a Redis URL; write redis://HOST:PORT/DB") from None

    def charge(self, charges: Sequence[Charge]) -> bool:
        keys = [_PREFIX + charge.counter for charge in charges]
        values: list[float | str] = []
        for charge in charges:
            limit = "" if charge.limit == math.inf else charge.limit
            values.extend((charge.amount, limit, int(charge.seconds * 1000)))
        return bool(self._redis.eval(_CHARGE, len(keys), *keys, *values))

    def totals(self, counters: Sequence[str]) -> list[float]:
        return [float(total or 0) for total in self._redis.mget([_PREFIX + c for c in counters])]

    def close(self) -> None:
        self._redis.close()
