"""The `store` setting: where verdicts, budgets, rate limits and blocked turns are kept."""

import re
from typing import Any

from pydantic import Field, field_validator, model_validator

from guardrail.config.credentials import read_key
from guardrail.config.values import EnvironmentVariable
from guardrail_policies.evidence import Record


class StoreConfig(Record):
    """Where verdicts and counters are kept: in memory, in SQLite or in Redis."""

    url: str = "memory"
    password_env: EnvironmentVariable | None = None
    size: int = Field(default=100_000, ge=1)
    seconds: float = Field(default=86_400, ge=0.001)

    @model_validator(mode="before")
    @classmethod
    def _url_alone(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @field_validator("url")
    @classmethod
    def _known_kind(cls, url: str) -> str:
        if not re.fullmatch(r"memory|sqlite:.+|rediss?://.+", url):
            raise ValueError("should be memory, sqlite:FILE or redis://HOST:PORT/DB")
        return url

    @property
    def sqlite_file(self) -> str | None:
        """The file of a SQLite store, or None for another kind.

        The URL is `sqlite:FILE`, or has three slashes before FILE as SQLAlchemy writes it.
        """
        return re.sub("^sqlite:(///)?", "", self.url) if self.url.startswith("sqlite:") else None

    def password(self) -> str | None:
        """The password from the environment, if `password_env` names one."""
        return read_key(self.password_env, "store") if self.password_env else None
