"""Where verdicts are kept."""

from guardrail._runtime.extras import needs_extra
from guardrail.config.store import StoreConfig
from guardrail.storage.verdicts.base import Store
from guardrail.storage.verdicts.memory import MemoryStore


def open_store(config: StoreConfig) -> Store:
    """The verdict store that the config names. No connection is made until it is used."""
    if config.url == "memory":
        return MemoryStore(config)
    if config.sqlite_file is not None:
        from guardrail.storage.verdicts.sqlite import SqliteStore

        return SqliteStore(config, config.sqlite_file)
    with needs_extra("redis", "a Redis store"):
        from guardrail.storage.verdicts.redis import RedisStore
    return RedisStore(config)
