"""Telling a forked child from the process that made an object."""

import os


class Owner:
    """Remembers the process that made it.

    A forked child has none of its parent's threads, and shares its connections and file locks.
    So whatever holds any of those keeps an `Owner`, and starts afresh once it is inherited.
    """

    def __init__(self) -> None:
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """True in a forked child."""
        return self._process != os.getpid()
