"""Keeping the keys of a JSON object distinct when they are redacted."""

import re
from collections import Counter
from collections.abc import Iterable

KEY_END_CHARACTERS = 60
"""How far past a match its key may end. A stream's shortest look-ahead covers it."""
_KEY_END = re.compile(r'[^"\n]*"\s*:')


class KeyNames:
    """Gives equal keys the same new name, and different keys different ones."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._given: dict[tuple[str, str], str] = {}
        self._repeats: Counter[str] = Counter()

    def name(self, original: str, redacted: str) -> str:
        """The new name of a key: `redacted`, with a number added if another key has that."""
        if (original, redacted) not in self._given:
            name = redacted
            while name in self._taken:
                self._repeats[redacted] += 1
                name = f"{redacted} ({self._repeats[redacted] + 1})"
            self._taken.add(name)
            self._given[original, redacted] = name
        return self._given[original, redacted]

    def replacement(self, match: str, following: str, replacement: str) -> str:
        """The replacement for a match, made distinct if `following` shows that it is in a key.

        This is for text that is not known to be JSON, such as structured output.
        """
        return self.name(match, replacement) if _KEY_END.match(following) else replacement
