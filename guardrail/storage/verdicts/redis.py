"""Verdicts in Redis, shared by every replica."""

from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis

from guardrail.config.store import StoreConfig
from guardrail.errors import ConfigError
from guardrail.storage.verdicts.answer import Answer
from guardrail.storage.verdicts.base import FORMAT_VERSION, Store, decode, encode

_PREFIX = f"guardrail:v{FORMAT_VERSION}"
_CONNECTIONS = 16
# One script, so that no other replica sees a step of it alone. The index keeps the store bounded.
# ARGV[4], if given, is a garbled value to replace. A key of another type is replaced too.
_PUT = """
local standing = redis.pcall('GET', KEYS[1])
if type(standing) == 'string' and standing ~= ARGV[4] then return standing end
local now = redis.call('TIME')
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
redis.call('ZADD', KEYS[2], now[1] .. string.format('%06d', now[2]), KEYS[1])
redis.call('PEXPIRE', KEYS[2], ARGV[2])
local excess = math.min(100, redis.call('ZCARD', KEYS[2]) - tonumber(ARGV[3]))
if excess > 0 then
    local oldest = redis.call('ZPOPMIN', KEYS[2], excess)
    for i = 1, #oldest, 2 do redis.call('DEL', oldest[i]) end
end
return ARGV[1]
"""
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class RedisStore(Store):
    """Keeps verdicts in Redis, with claims so that only one replica asks a judge."""

    def __init__(self, config: StoreConfig) -> None:
        self._config = config
        password = config.password()
        try:
            pool = BlockingConnectionPool.from_url(
                config.url, password=password, max_connections=_CONNECTIONS
            )
        except ValueError:
            raise ConfigError("store: not a Redis URL; write redis://HOST:PORT/DB") from None
        self._redis: Any = Redis.from_pool(pool)

    async def get(self, key: str) -> Answer | None:
        # Unlike GET, it does not raise on a key of another type.
        (stored,) = await self._redis.mget(f"{_PREFIX}:verdict:{key}")
        return None if stored is None else decode(stored)

    async def put(self, key: str, answer: Answer) -> Answer:
        keys = f"{_PREFIX}:verdict:{key}", f"{_PREFIX}:verdicts"
        values = encode(answer), int(self._config.seconds * 1000), self._config.size
        standing = await self._redis.eval(_PUT, 2, *keys, *values)
        if decode(standing) is None:
            standing = await self._redis.eval(_PUT, 2, *keys, *values, standing)
        return decode(standing) or answer

    async def claim(self, key: str, holder: str, seconds: float) -> bool:
        milliseconds = max(1, int(seconds * 1000))
        return bool(
            await self._redis.set(f"{_PREFIX}:claim:{key}", holder, nx=True, px=milliseconds)
        )

    async def release(self, key: str, holder: str) -> None:
        await self._redis.eval(_RELEASE, 1, f"{_PREFIX}:claim:{key}", holder)

    async def aclose(self) -> None:
        await self._redis.aclose()
